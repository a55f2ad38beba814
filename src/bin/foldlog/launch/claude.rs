//! Claude Code takes its destination from variables. The `env` of its settings overrides the environment.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use foldlog::{Api, proxy::Upstreams};
use serde_json::{Map, Value, json};

use super::{
    NetworkRules, clouds,
    config::{anthropic_profile_with_url, entries, folder, folders_upward, json_file, merge, system_folder},
    plan::{Plan, leave_alone},
    variables::Layer,
};

/// Among these are the subcommands that start or reach its background service, which outlives the proxy.
pub const HOUSEKEEPING: &str = "accept-program agents attach auth auto-mode config daemon doctor gateway import install \
    kill logs mcp plugin plugins purge remote-control respawn rm setup-token stop ultrareview update upgrade";

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const NETWORK: NetworkRules =
    NetworkRules { identity: Some(["CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"]), ..NetworkRules::NODE };

/// With one of these flags the session runs in another process or on another machine, or refuses a base URL.
const RUNS_ELSEWHERE: [&str; 8] =
    ["--bg", "--background", "--cloud", "--desktop", "--environment", "--remote-control", "--rc", "--tmux"];
/// Routes that no base URL stands for.
const OTHER_ROUTES: [&str; 3] =
    ["ANTHROPIC_UNIX_SOCKET", "CLAUDE_CODE_USE_GATEWAY", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"];
/// Managed settings that say where requests may go.
const ROUTING_POLICIES: [&str; 2] = ["allowedProviders", "forceLoginGatewayUrl"];

/// One source of settings.
struct SettingsFile {
    path: PathBuf,
    content: Value,
    doubt: Option<&'static str>,
}

impl SettingsFile {
    fn read(path: PathBuf) -> Self {
        Self { content: json_file(&path), path, doubt: None }
    }

    fn variables(&self) -> Layer {
        let as_text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let entries = self.content["env"].as_object().into_iter().flatten();
        Layer::of_file(&self.path, entries.map(|(name, value)| (name.clone(), as_text(value))).collect(), self.doubt)
    }
}

pub async fn point(plan: &mut Plan) -> Result<()> {
    if let Some(flag) = RUNS_ELSEWHERE.iter().find(|flag| plan.arguments.has(&[flag])) {
        leave_alone!("a session with {flag} cannot use a proxy that ends with this command");
    }
    let (own, managed) = (own_settings(plan), managed_settings());
    own.iter().chain(&managed).for_each(|file| plan.variables.add_above(file.variables()));
    for name in OTHER_ROUTES {
        if plan.variable(name)?.is_some_and(|value| !["0", "false"].contains(&&*value)) {
            leave_alone!("{name} chooses a route that foldlog does not know");
        }
    }
    NETWORK.apply(plan)?;
    let exports_credentials = own.iter().chain(&managed).any(|file| !file.content["awsCredentialExport"].is_null());
    if !clouds::point_claude(plan, exports_credentials).await? {
        keep_organizations_settings(plan, &managed)?;
        plan.redirect(BASE_URL, |plan| match anthropic_profile_with_url() {
            Some(file) if !plan.mounts.has_upstream() => leave_alone!("{} names a base URL", file.display()),
            _ => Ok(Upstreams::vendor(Api::Anthropic).into()),
        })?;
    }
    restore_for_shell(plan)?;
    // `/background` would hand the session to a service that lives on with the address of a proxy that has ended.
    plan.set("CLAUDE_CODE_DISABLE_AGENT_VIEW", "1".into(), None);
    yield_to_policy(plan, &managed)?;

    let has_status_line = own.iter().chain(&managed).any(|file| !file.content["statusLine"].is_null());
    override_settings(plan, has_status_line)
}

/// The settings of the user and the project, each overriding those before it.
fn own_settings(plan: &Plan) -> Vec<SettingsFile> {
    let state = SettingsFile::read(folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"));
    let here = env::current_dir().unwrap_or_default();
    let root = folders_upward().into_iter().find(|folder| folder.join(".git").exists()).unwrap_or(here.clone());
    let is_accepted =
        |folder: &Path| state.content["projects"][&*folder.to_string_lossy()]["hasTrustDialogAccepted"] == true;
    // With no terminal to ask in, Claude Code trusts the folder.
    let is_trusted = is_accepted(&here) || is_accepted(&root) || plan.arguments.has(&["-p", "--print"]);
    let untrusted = (!is_trusted).then_some("and Claude Code does not yet trust this folder");
    let unusual_mode = plan.arguments.has(&["--bare", "--restricted", "--safe-mode"]);
    let unusual_mode = unusual_mode.then_some("which Claude Code may not read in this mode");

    let users = folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
    let sources = [
        ("user", users, None),
        ("project", here.join(".claude/settings.json"), untrusted),
        ("local", here.join(".claude/settings.local.json"), untrusted),
        ("local", root.join(".claude/settings.local.json"), untrusted),
    ];
    let chosen = plan.arguments.value(&["--setting-sources"]);
    let is_chosen = |source: &str| chosen.as_ref().is_none_or(|list| list.split(',').any(|one| one.trim() == source));
    let files = sources
        .into_iter()
        .filter(|(source, ..)| is_chosen(source))
        .map(|(_, path, doubt)| SettingsFile { doubt: doubt.or(unusual_mode), ..SettingsFile::read(path) });
    [state].into_iter().chain(files).chain(settings_flag(plan)).collect()
}

/// What the user gave with `--settings`, which is JSON or a file's path. Only the last such flag counts.
fn settings_flag(plan: &Plan) -> Option<SettingsFile> {
    let value = plan.arguments.value(&["--settings"])?;
    Some(match serde_json::from_str(&value) {
        Ok(content @ Value::Object(_)) => SettingsFile { path: INLINE_SETTINGS.into(), content, doubt: None },
        _ => SettingsFile::read(value.into()),
    })
}

/// Stands for the path of settings that were given as JSON on the command line.
const INLINE_SETTINGS: &str = "--settings";

/// The settings of the machine's administrator, which override all others.
fn managed_settings() -> Vec<SettingsFile> {
    let folder =
        system_folder("/etc/claude-code", "/Library/Application Support/ClaudeCode", r"C:\Program Files\ClaudeCode");
    let parts = entries(&folder.join("managed-settings.d"));
    let parts = parts.into_iter().filter(|path| path.extension().is_some_and(|extension| extension == "json"));
    [folder.join("managed-settings.json")].into_iter().chain(parts).map(SettingsFile::read).collect()
}

/// Behind a base URL, Claude Code does not fetch the settings that an organization manages on Anthropic's servers.
fn keep_organizations_settings(plan: &Plan, managed: &[SettingsFile]) -> Result<()> {
    let vendor = Upstreams::vendor(Api::Anthropic);
    if plan.variable(BASE_URL)?.is_some_and(|url| url.trim_end_matches('/') != vendor) {
        return Ok(());
    }
    let fetched = SettingsFile::read(folder("CLAUDE_CONFIG_DIR", ".claude").join("remote-settings.json"));
    let has_settings = fetched.content.as_object().is_some_and(|settings| !settings.is_empty());
    let demands_fetch = managed.iter().find(|file| file.content["forceRemoteSettingsRefresh"] == true);
    if let Some(file) = has_settings.then_some(&fetched).or(demands_fetch) {
        bail!(
            "your organization manages Claude Code's settings ({}), and behind a proxy Claude Code would not fetch \
             them. Run claude without foldlog, or ask your administrator to put them in managed-settings.json",
            file.path.display()
        );
    }
    Ok(())
}

/// The commands that Claude Code runs inherit its variables, and a base URL among them would hide the one in a project's
/// `.env`. So the script that it runs before each command puts back what they would have had.
fn restore_for_shell(plan: &mut Plan) -> Result<()> {
    const SCRIPT: &str = "CLAUDE_ENV_FILE";
    let mut script = String::new();
    for name in plan.variables.changes.keys().filter(|name| name.starts_with("ANTHROPIC_")) {
        script += &match plan.variables.certain(name) {
            Some(value) => format!("export {name}={}\n", shlex::try_quote(&value)?),
            None => format!("unset {name}\n"),
        };
    }
    if let Some(own) = plan.variables.certain(SCRIPT) {
        let own = std::path::absolute(own)?;
        script += &format!("if [ -f {0} ]; then . {0}; fi\n", shlex::try_quote(&own.to_string_lossy())?);
    }
    let file = plan.write_file(&env::temp_dir(), ".sh", &script)?;
    plan.set(SCRIPT, file.to_string_lossy().into(), None);
    Ok(())
}

fn yield_to_policy(plan: &Plan, managed: &[SettingsFile]) -> Result<()> {
    for file in managed {
        let policy = ROUTING_POLICIES.into_iter().find(|key| !file.content[key].is_null());
        let overridden = plan.variables.changes.iter().find(|(name, change)| {
            let Some(pinned) = file.content["env"][name].as_str() else { return false };
            // A list of exempt hosts does no harm if the proxy's host is on it already.
            let exempts_proxy =
                name.eq_ignore_ascii_case("no_proxy") && pinned.contains(&plan.mounts.host().to_string());
            pinned != change.given && !exempts_proxy
        });
        if let Some(name) = policy.or(overridden.map(|(name, _)| name.as_str())) {
            leave_alone!("your administrator has set {name} in {}", file.path.display());
        }
    }
    Ok(())
}

/// Repeats under `--settings` each variable that a settings file would override, and adds a status line.
fn override_settings(plan: &mut Plan, has_status_line: bool) -> Result<()> {
    let is_in_file = |name: &str| plan.variables.source(name).is_some_and(|layer| layer.file.is_some());
    let changes = plan.variables.changes.iter().filter(|(name, _)| is_in_file(name));
    let variables: Map<_, _> = changes.map(|(name, change)| (name.clone(), change.given.clone().into())).collect();
    let users = settings_flag(plan);

    let mut additions = Map::new();
    if !variables.is_empty() {
        additions.insert("env".into(), variables.into());
    }
    // A status line alone is no reason to touch the user's own flag.
    if !has_status_line && users.is_none() && !plan.arguments.has(&["-p", "--print"]) {
        additions.extend(status_line().map(|line| ("statusLine".into(), line)));
    }
    if additions.is_empty() {
        return Ok(());
    }

    let Some(SettingsFile { path, mut content, .. }) = users else {
        let file = plan.write_file(&env::temp_dir(), ".json", &Value::from(additions).to_string())?;
        plan.arguments.splice(0..0, "--settings", file);
        return Ok(());
    };
    if !content.is_object() {
        leave_alone!("--settings names {}, which cannot be read as settings", path.display());
    }
    merge(&mut content, additions.into());
    let value = if path == Path::new(INLINE_SETTINGS) {
        content.to_string().into()
    } else {
        // The paths in a file's rules start from its folder, so the copy must be beside it.
        let folder = std::path::absolute(&path)?.with_file_name("");
        let Ok(copy) = plan.write_file(&folder, ".json", &content.to_string()) else {
            leave_alone!("no copy of {} can be written beside it", path.display());
        };
        copy.into_os_string()
    };
    let place = plan.arguments.uses(&["--settings"]).pop().map_or(0..0, |last| last.place);
    plan.arguments.splice(place, "--settings", value);
    Ok(())
}

fn status_line() -> Option<Value> {
    let program = env::current_exe().ok()?;
    let command = shlex::try_join([program.to_str()?, "status", "--line"]).ok()?;
    Some(json!({ "type": "command", "command": command }))
}
