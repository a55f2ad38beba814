//! Claude Code's modes for Bedrock, Vertex, Foundry and the Claude Platform on AWS. Each has a base URL of its own.

use anyhow::Result;
use aws_config::{meta::region::ProvideRegion, profile::ProfileFileRegionProvider};
use aws_credential_types::Credentials;

use super::{
    aws_identity::AwsIdentity,
    mounts::Destination,
    plan::{Plan, leave_alone},
};

/// The regions that Claude Code takes when none is set.
const DEFAULT_AWS_REGION: &str = "us-east-1";
const DEFAULT_VERTEX_REGION: &str = "us-east5";

const BEDROCK_URL: &str = "ANTHROPIC_BEDROCK_BASE_URL";

/// A mode in which Claude Code reaches a service of AWS.
struct AwsMode {
    switch: &'static str,
    base_url: &'static str,
    /// The default URL, with `{region}` for the region.
    default: &'static str,
    /// With one of these variables set, requests are not signed.
    unsigned: [&'static str; 2],
}

const AWS_MODES: [AwsMode; 3] = [
    AwsMode {
        switch: "CLAUDE_CODE_USE_BEDROCK",
        base_url: BEDROCK_URL,
        default: "https://bedrock-runtime.{region}.amazonaws.com",
        unsigned: ["AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_BEDROCK_AUTH"],
    },
    AwsMode {
        switch: "CLAUDE_CODE_USE_MANTLE",
        base_url: "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        default: "https://bedrock-mantle.{region}.api.aws/anthropic",
        unsigned: ["AWS_BEARER_TOKEN_BEDROCK", "CLAUDE_CODE_SKIP_MANTLE_AUTH"],
    },
    AwsMode {
        switch: "CLAUDE_CODE_USE_ANTHROPIC_AWS",
        base_url: "ANTHROPIC_AWS_BASE_URL",
        default: "https://aws-external-anthropic.{region}.api.aws",
        unsigned: ["ANTHROPIC_AWS_API_KEY", "CLAUDE_CODE_SKIP_ANTHROPIC_AWS_AUTH"],
    },
];

/// Redirects each mode that is on, and says whether any is. `exports_credentials` says that a command in Claude Code's
/// settings supplies its credentials for AWS.
pub async fn point_claude(plan: &mut Plan, exports_credentials: bool) -> Result<bool> {
    let mut is_any_on = false;
    for mode in &AWS_MODES {
        if plan.is_on(mode.switch)? {
            point_aws(plan, mode).await?;
            if plan.first_variable(&mode.unsigned)?.is_none_or(|value| ["0", "false"].contains(&&*value)) {
                plan.aws_identity = aws_identity(plan, exports_credentials)?;
            }
            is_any_on = true;
        }
    }
    if plan.is_on("CLAUDE_CODE_USE_VERTEX")? {
        plan.redirect("ANTHROPIC_VERTEX_BASE_URL", vertex_url)?;
        is_any_on = true;
    }
    if plan.is_on("CLAUDE_CODE_USE_FOUNDRY")? {
        point_foundry(plan)?;
        is_any_on = true;
    }
    Ok(is_any_on)
}

async fn point_aws(plan: &mut Plan, mode: &AwsMode) -> Result<()> {
    let region = aws_region(plan).await?;
    let is_default = plan.variable(mode.base_url)?.is_none();
    plan.redirect(mode.base_url, |plan| {
        let moves_endpoint = |name: &str| name.starts_with("AWS_ENDPOINT_URL") || name == "AWS_USE_FIPS_ENDPOINT";
        if let Some(name) = plan.variables.names().find(|name| moves_endpoint(name) && !name.ends_with("_STS")) {
            leave_alone!("{name} may move some of its requests; set {} to say where all go", mode.base_url);
        }
        check_one_region(plan, "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", &region)?;
        Ok(mode.default.replace("{region}", &region))
    })?;
    // With a base URL, Claude Code asks there for the list of models too, which by default another host has.
    if is_default && mode.base_url == BEDROCK_URL {
        let list = format!("https://bedrock.{region}.amazonaws.com/inference-profiles");
        let url = plan.variables.changes[BEDROCK_URL].given.clone();
        plan.mounts.add_exception(&url, "/inference-profiles", Destination::by_default(&list, "AWS_REGION")?)?;
    }
    Ok(())
}

/// The proxy signs each request again, and must not do so as someone else.
fn aws_identity(plan: &Plan, exports_credentials: bool) -> Result<AwsIdentity> {
    if exports_credentials {
        leave_alone!("foldlog cannot sign with awsCredentialExport; use credential_process in a profile of AWS's");
    }
    let is_from_settings = |name: &str| Ok::<_, anyhow::Error>(plan.variable(name)? != plan.variables.exported(name));
    for name in ["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"] {
        if plan.variable(name)?.is_some() && is_from_settings(name)? {
            leave_alone!("its settings set {name}; export it too, so that foldlog can sign as it does");
        }
    }
    if is_from_settings("AWS_PROFILE")? {
        return Ok(AwsIdentity { profile: plan.variable("AWS_PROFILE")?, keys: None });
    }
    let keys = plan.variable("AWS_ACCESS_KEY_ID")?.zip(plan.variable("AWS_SECRET_ACCESS_KEY")?);
    let token = plan.variable("AWS_SESSION_TOKEN")?;
    let keys = keys.map(|(id, secret)| Credentials::new(id, secret, token, None, "Claude Code's settings"));
    Ok(AwsIdentity { profile: None, keys })
}

async fn aws_region(plan: &Plan) -> Result<String> {
    if let Some(region) = plan.first_variable(&["AWS_REGION", "AWS_DEFAULT_REGION"])? {
        return Ok(region);
    }
    if plan.variable("AWS_CONFIG_FILE")? != plan.variables.exported("AWS_CONFIG_FILE") {
        leave_alone!("its settings name another AWS_CONFIG_FILE; set AWS_REGION there too");
    }
    let profile = plan.variable("AWS_PROFILE")?.unwrap_or("default".into());
    let in_profile = ProfileFileRegionProvider::builder().profile_name(profile).build();
    Ok(ProvideRegion::region(&in_profile).await.map_or(DEFAULT_AWS_REGION.into(), |region| region.to_string()))
}

fn vertex_url(plan: &Plan) -> Result<String> {
    let region = plan.variable("CLOUD_ML_REGION")?.unwrap_or(DEFAULT_VERTEX_REGION.into());
    check_one_region(plan, "VERTEX_REGION_", &region)?;
    Ok(format!("{}/v1", vertex_origin(&region)))
}

/// The origin at which Vertex serves a region, a group of regions, or `global`.
pub fn vertex_origin(region: &str) -> String {
    match region {
        "global" => "https://aiplatform.googleapis.com".into(),
        "us" | "eu" => format!("https://aiplatform.{region}.rep.googleapis.com"),
        _ => format!("https://{region}-aiplatform.googleapis.com"),
    }
}

/// A base URL stands for one host, so no variable whose name starts with `prefix` may name another region.
fn check_one_region(plan: &Plan, prefix: &str, region: &str) -> Result<()> {
    for name in plan.variables.names().filter(|name| name.starts_with(prefix)) {
        if plan.variable(name)?.is_some_and(|other| other != region) && !plan.mounts.has_upstream() {
            leave_alone!("{name} sends some models to another region than the rest");
        }
    }
    Ok(())
}

fn point_foundry(plan: &mut Plan) -> Result<()> {
    const RESOURCE: &str = "ANTHROPIC_FOUNDRY_RESOURCE";
    let resource = plan.variable(RESOURCE)?;
    plan.redirect("ANTHROPIC_FOUNDRY_BASE_URL", |_| match &resource {
        Some(name) if name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-') => {
            Ok(format!("https://{name}.services.ai.azure.com/anthropic"))
        }
        _ => leave_alone!("{RESOURCE} does not name a resource"),
    })?;
    // Claude Code refuses to have both a resource and a base URL.
    if resource.is_some() {
        plan.set(RESOURCE, String::new(), None);
    }
    Ok(())
}
