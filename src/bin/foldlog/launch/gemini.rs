//! Gemini CLI takes its destination from variables, by the way in which the user has signed in.

use std::path::{Path, PathBuf};

use anyhow::Result;
use foldlog::{Api, proxy::Upstreams};
use serde_json::{Value, json};

use super::{
    NetworkRules,
    clouds::vertex_origin,
    config::{commented_json_file, env_file, folder, folders_upward, merge, path_in, system_folder},
    plan::{Plan, leave_alone},
    variables::Layer,
};

pub const HOUSEKEEPING: &str = "extension extensions gemma hook hooks mcp models skill skills";

const BASE_URL: &str = "GOOGLE_GEMINI_BASE_URL";
/// The variables that Gemini CLI takes even from the `.env` of a folder that it does not trust.
const ALWAYS_READ: [&str; 4] = ["GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"];
const CHOOSE_KEY: &str = "Gemini CLI uses the proxy only once an API key or Vertex AI has been chosen under its /auth";

pub fn point(plan: &mut Plan) -> Result<()> {
    let home = folder("GEMINI_CLI_HOME", "");
    let is_trusted = trusts_folder(plan, &home);
    let settings = read_settings(&home, is_trusted);
    read_env_files(plan, &home, &settings, is_trusted);

    let is_set = |value: &Value| !value.is_null() && *value != false;
    let has_sandbox = plan.variable("GEMINI_SANDBOX")?.is_some_and(|value| !["0", "false"].contains(&&*value));
    if has_sandbox || plan.arguments.has(&["-s", "--sandbox"]) || is_set(&settings["tools"]["sandbox"]) {
        leave_alone!("its sandbox may not reach this machine's loopback address");
    }
    NetworkRules::NODE.apply(plan)?;

    let at_vendor = |_: &Plan| Ok(Upstreams::vendor(Api::Gemini).into());
    match settings["security"]["auth"]["selectedType"].as_str() {
        Some("gemini-api-key" | "gateway") => plan.redirect(BASE_URL, at_vendor),
        Some("vertex-ai") => point_vertex(plan),
        None if plan.is_on("GOOGLE_GENAI_USE_VERTEXAI")? => point_vertex(plan),
        // With no method chosen, Gemini CLI chooses by the variables, and a base URL would change its choice.
        None if plan.mounts.has_upstream()
            || plan.variable(BASE_URL)?.is_some()
            || plan.variable("GEMINI_API_KEY")?.is_none() =>
        {
            plan.notes.push(CHOOSE_KEY.into());
            plan.redirect(BASE_URL, at_vendor)
        }
        _ => leave_alone!("{CHOOSE_KEY}"),
    }
}

fn point_vertex(plan: &mut Plan) -> Result<()> {
    let has_key = plan.variable("GOOGLE_API_KEY")?.is_some();
    // Gemini CLI would take a base URL that starts with `http:` to mean that its login needs no tunnel either.
    if !has_key && NetworkRules::NODE.https_proxy(&plan.variables).is_some() {
        leave_alone!("behind both foldlog and an HTTP proxy, Gemini CLI could not log in to Vertex AI");
    }
    plan.redirect("GOOGLE_VERTEX_BASE_URL", |plan| {
        let location = plan.variable("GOOGLE_CLOUD_LOCATION")?;
        // A key has no region, unless it is for a group of regions.
        let location = location.filter(|location| !has_key || ["us", "eu"].contains(&&**location));
        Ok(vertex_origin(location.as_deref().unwrap_or("global")))
    })
}

/// Whether Gemini CLI is known to trust the current folder. The rule for the nearest folder decides.
fn trusts_folder(plan: &Plan, home: &Path) -> bool {
    if let Some(answer) = plan.variables.certain("GEMINI_CLI_TRUST_WORKSPACE") {
        return answer == "true";
    }
    let file = path_in("GEMINI_CLI_TRUSTED_FOLDERS_PATH").unwrap_or(home.join(".gemini/trustedFolders.json"));
    let rules = commented_json_file(&file);
    let nearest = folders_upward().into_iter().find_map(|folder| rules[&*folder.to_string_lossy()].as_str());
    plan.arguments.has(&["--skip-trust"]) || nearest.is_some_and(|rule| rule.starts_with("TRUST_"))
}

fn read_settings(home: &Path, is_trusted: bool) -> Value {
    let system =
        system_folder("/etc/gemini-cli", "/Library/Application Support/GeminiCli", r"C:\ProgramData\gemini-cli");
    let system = path_in("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(system.join("settings.json"));
    let defaults = path_in("GEMINI_CLI_SYSTEM_DEFAULTS_PATH").unwrap_or(system.with_file_name("system-defaults.json"));
    let projects = is_trusted.then(|| PathBuf::from(".gemini/settings.json"));
    let mut settings = json!({});
    for file in [Some(defaults), Some(home.join(".gemini/settings.json")), projects, Some(system)].iter().flatten() {
        merge(&mut settings, commented_json_file(file));
    }
    settings
}

/// Gemini CLI reads only the nearest `.env` file. Which one that is depends on whether it trusts the folder.
fn read_env_files(plan: &mut Plan, home: &Path, settings: &Value, is_trusted: bool) {
    let folders = folders_upward().into_iter().chain([home.into()]);
    let files: Vec<_> =
        folders.flat_map(|one| [one.join(".gemini/.env"), one.join(".env")]).filter(|file| file.exists()).collect();
    let skips_some = plan.arguments.has(&["--ignore-env"]) || settings["advanced"]["ignoreLocalEnv"] == true;
    let Some(nearest) = files.first() else { return };
    let mut values = env_file(nearest);
    if !skips_some && is_trusted {
        return plan.variables.add_below(Layer::of_file(nearest, values, None));
    }
    if !skips_some && !nearest.ends_with(".gemini/.env") {
        values.retain(|name, _| ALWAYS_READ.contains(&name.as_str()));
        plan.variables.add_below(Layer::of_file(nearest, values, None));
    }
    for file in &files {
        let doubt = "which Gemini CLI may or may not read; export it to have the requests folded";
        plan.variables.add_below(Layer::of_file(file, env_file(file), Some(doubt)));
    }
}
