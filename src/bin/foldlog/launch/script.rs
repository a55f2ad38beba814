//! Any other program is given the variables that the vendors' libraries read.

use anyhow::Result;
use foldlog::{Api, proxy::Upstreams};

use super::{
    LeftAlone, NetworkRules,
    config::{anthropic_profile_with_url, env_file, folders_upward},
    plan::{Plan, leave_alone},
    variables::Layer,
};

/// The variables that can name the base URL of one vendor's API.
struct Vendor {
    api: Api,
    /// The variable of the vendor's own library.
    variable: &'static str,
    /// What that library adds to the vendor's origin to make its default.
    path: &'static str,
    /// Variables of frameworks and clouds. Some of their libraries would prefer `variable`, so it is given no default
    /// while one of these is set.
    rivals: &'static [&'static str],
}

const VENDORS: [Vendor; 3] = [
    Vendor {
        api: Api::Anthropic,
        variable: "ANTHROPIC_BASE_URL",
        path: "",
        rivals: &["ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"],
    },
    Vendor {
        api: Api::OpenAi,
        variable: "OPENAI_BASE_URL",
        path: "/v1",
        rivals: &["OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT"],
    },
    Vendor { api: Api::Gemini, variable: "GOOGLE_GEMINI_BASE_URL", path: "", rivals: &[] },
];

/// A cloud has no default that can be known, since a script may give its region or resource in its code.
struct CloudVariable {
    variable: &'static str,
    /// What its library adds to an origin. `None` if the library refuses a base URL beside a resource's name.
    path: Option<&'static str>,
    /// A variable which shows that the cloud is in use.
    sign_of_use: &'static str,
}

const CLOUDS: [CloudVariable; 5] = [
    CloudVariable { variable: "ANTHROPIC_BEDROCK_BASE_URL", path: Some(""), sign_of_use: "AWS_BEARER_TOKEN_BEDROCK" },
    CloudVariable {
        variable: "ANTHROPIC_VERTEX_BASE_URL",
        path: Some("/v1"),
        sign_of_use: "ANTHROPIC_VERTEX_PROJECT_ID",
    },
    CloudVariable { variable: "GOOGLE_VERTEX_BASE_URL", path: Some(""), sign_of_use: "GOOGLE_GENAI_USE_VERTEXAI" },
    CloudVariable { variable: "ANTHROPIC_FOUNDRY_BASE_URL", path: None, sign_of_use: "ANTHROPIC_FOUNDRY_API_KEY" },
    CloudVariable { variable: "AZURE_OPENAI_ENDPOINT", path: Some(""), sign_of_use: "AZURE_OPENAI_API_KEY" },
];

/// Variables of frameworks, which are redirected only if they are set.
const FRAMEWORKS: [&str; 4] = ["ANTHROPIC_API_BASE", "ANTHROPIC_API_URL", "AZURE_API_BASE", "OPENAI_API_BASE"];

pub fn point(plan: &mut Plan) -> Result<()> {
    // A variable would hide what a `.env` file says, and so send a gateway's key to the vendor.
    for file in folders_upward().into_iter().map(|folder| folder.join(".env")) {
        let doubt = "which the program may or may not read; export it to have those requests folded";
        plan.variables.add_below(Layer::of_file(&file, env_file(&file), Some(doubt)));
    }
    NetworkRules::GENERAL.apply(plan)?;
    for vendor in &VENDORS {
        note_if_left_alone(plan, vendor.variable, |plan| plan.redirect(vendor.variable, |plan| vendor.default(plan)))?;
    }
    for cloud in &CLOUDS {
        note_if_left_alone(plan, cloud.variable, |plan| cloud.redirect(plan))?;
    }
    for name in FRAMEWORKS {
        note_if_left_alone(plan, name, |plan| match plan.variable(name)? {
            Some(base) => plan.redirect(name, |_| Ok(base)),
            None => Ok(()),
        })?;
    }
    Ok(())
}

impl CloudVariable {
    fn redirect(&self, plan: &mut Plan) -> Result<()> {
        // `--upstream` takes the place of the origin, so any will do.
        let at_upstream =
            self.path.filter(|_| plan.mounts.has_upstream()).map(|path| format!("http://localhost{path}"));
        match plan.variable(self.variable)?.or(at_upstream) {
            Some(base) => plan.redirect(self.variable, |_| Ok(base)),
            None if plan.variables.source(self.sign_of_use).is_some() => {
                leave_alone!(
                    "the program may choose its own region or resource; export it to have those requests folded"
                )
            }
            None => Ok(()),
        }
    }
}

impl Vendor {
    fn default(&self, plan: &Plan) -> Result<String> {
        if !plan.mounts.has_upstream() {
            if let Some(rival) = self.rivals.iter().find(|name| plan.variables.source(name).is_some()) {
                leave_alone!("it would hide {rival} from some libraries");
            }
            if let Some(profile) = anthropic_profile_with_url().filter(|_| self.api == Api::Anthropic) {
                leave_alone!("it would hide the base URL in {}", profile.display());
            }
        }
        Ok(format!("{}{}", Upstreams::vendor(self.api), self.path))
    }
}

/// A script may use several routes, so one that is left alone does not stop the others.
fn note_if_left_alone(plan: &mut Plan, name: &str, redirect: impl FnOnce(&mut Plan) -> Result<()>) -> Result<()> {
    if let Err(error) = redirect(plan) {
        let reason: LeftAlone = error.downcast()?;
        plan.notes.push(format!("{name} is left alone: {reason}"));
    }
    Ok(())
}
