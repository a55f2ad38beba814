//! Codex takes its destination from layers of TOML, of which `-c` is the highest that a user can set.
//!
//! It reads no base URL from `OPENAI_BASE_URL`, nor from a project's files.

use std::path::Path;

use anyhow::Result;
use foldlog::{Api, proxy::Upstreams};
use serde_json::{Value, json};

use super::{
    Arguments, NetworkRules,
    arguments::FlagUse,
    config::{env_file, folder, merge, system_folder, text_file, toml_file},
    mounts::Destination,
    network::NO_PROXY,
    plan::{Plan, leave_alone},
    variables::Layer,
};

/// Among these are the subcommands that start or reach its background server, which outlives the proxy.
pub const HOUSEKEEPING: &str = "a agents apply archive cloud completion debug delete doctor exec-server features help \
    login logout mcp migrate-nfs-db migrate-rollouts plugin queue remote-control sandbox unarchive update";

const NETWORK: NetworkRules = NetworkRules {
    authorities: &["CODEX_CA_CERTIFICATE", "SSL_CERT_FILE"],
    identity: None,
    http_proxy_serves_https: false,
};
const CONFIG_FLAG: [&str; 2] = ["-c", "--config"];
const BUILT_IN_URL: &str = "openai_base_url";
/// The providers of `--oss`, with the port at which each is looked for.
const LOCAL_PROVIDERS: [(&str, &str); 2] = [("ollama", "11434"), ("lmstudio", "1234")];

/// The first argument after any uses of `-c`, which editors put first.
pub fn subcommand(arguments: &Arguments) -> Option<&str> {
    let after = |index, config: &FlagUse| if config.place.start == index { config.place.end } else { index };
    arguments.get(arguments.uses(&CONFIG_FLAG).iter().fold(0, after))
}

pub fn point(plan: &mut Plan) -> Result<()> {
    let is_daemon = subcommand(&plan.arguments) == Some("app-server") && plan.arguments.has(&["daemon", "proxy"]);
    if is_daemon || plan.arguments.has(&["--remote", "--cloud"]) {
        leave_alone!("this session runs in a server that is not part of this command");
    }
    let home = folder("CODEX_HOME", ".codex");
    let config = read_config(&plan.arguments, &home)?;
    read_env_file(plan, &home.join(".env"))?;
    NETWORK.apply(plan)?;

    let built_in = match config[BUILT_IN_URL].as_str().filter(|url| !url.is_empty()) {
        Some(url) => Destination::named(url, BUILT_IN_URL)?,
        None => Destination::by_default(&format!("{}/v1", Upstreams::vendor(Api::Responses)), BUILT_IN_URL)?,
    };
    override_url(plan, BUILT_IN_URL, built_in)?;
    // A resumed session or a subagent may use another provider than the chosen one, so each is redirected.
    let chosen = chosen_provider(&plan.arguments, &config);
    let mut is_chosen_redirected = chosen == "openai";
    for (name, provider) in config["model_providers"].as_object().into_iter().flatten() {
        let key = format!("model_providers.{name}.base_url");
        // `-c` splits its key at every dot, and a signature for AWS would not hold for the proxy's address.
        let can_redirect = !name.contains(['.', '=']) && !name.starts_with("amazon-") && provider["aws"].is_null();
        let destination = provider["base_url"].as_str().and_then(|url| Destination::named(url, &key).ok());
        if let Some(destination) = destination.filter(|_| can_redirect) {
            override_url(plan, &key, destination)?;
            is_chosen_redirected |= *name == chosen;
        }
    }
    match LOCAL_PROVIDERS.iter().find(|(name, _)| *name == chosen) {
        Some((_, port)) => redirect_local_server(plan, port),
        None if is_chosen_redirected => Ok(()),
        None if chosen.is_empty() => leave_alone!("--oss names no server; add --local-provider"),
        None => leave_alone!("its provider {chosen} has no base URL that foldlog can stand in for"),
    }
}

/// The configuration, with each layer laid over those before it.
fn read_config(arguments: &Arguments, home: &Path) -> Result<Value> {
    let system = system_folder("/etc/codex", "/etc/codex", r"C:\ProgramData\OpenAI\Codex");
    let managed = ["managed_config.toml", "requirements.toml", "cloud-config-bundle-cache.json"];
    for file in managed.iter().flat_map(|name| [system.join(name), home.join(name)]) {
        let text = text_file(&file);
        if text.contains(BUILT_IN_URL) || text.contains("model_provider") {
            leave_alone!("your administrator chooses its provider in {}", file.display());
        }
    }
    let mut files = vec![system.join("config.toml")];
    if !arguments.has(&["--ignore-user-config"]) {
        files.push(home.join("config.toml"));
        files.extend(arguments.value(&["-p", "--profile"]).map(|name| home.join(format!("{name}.config.toml"))));
    }
    let flags = arguments.uses(&CONFIG_FLAG).into_iter().filter_map(|flag| parse_override(&flag.value));
    let mut config = json!({});
    files.iter().map(|file| toml_file(file)).chain(flags).for_each(|layer| merge(&mut config, layer));
    Ok(config)
}

/// The layer that `-c a.b=VALUE` stands for. A value that is not TOML is a string.
fn parse_override(text: &str) -> Option<Value> {
    let (key, value) = text.split_once('=')?;
    let parsed = toml::from_str::<Value>(&format!("value = {value}")).ok().map(|mut table| table["value"].take());
    let value = parsed.unwrap_or_else(|| value.trim().trim_matches(['"', '\'']).into());
    Some(key.trim().rsplit('.').fold(value, |value, part| json!({ part: value })))
}

/// Codex's own `.env` overrides the environment, except for variables that start with `CODEX_`.
fn read_env_file(plan: &mut Plan, file: &Path) -> Result<()> {
    let mut values = env_file(file);
    values.retain(|name, _| !name.to_uppercase().starts_with("CODEX_"));
    let host = plan.mounts.host().to_string();
    if NO_PROXY.iter().filter_map(|name| values.get(*name)).any(|hosts| !hosts.contains(&host)) {
        leave_alone!("{} sets NO_PROXY; add {host} to it", file.display());
    }
    plan.variables.add_above(Layer::of_file(file, values, None));
    Ok(())
}

/// The provider's name. It is empty if Codex will ask the user.
fn chosen_provider(arguments: &Arguments, config: &Value) -> String {
    if arguments.has(&["--oss"]) {
        let in_config = config["oss_provider"].as_str().unwrap_or_default();
        return arguments.value(&["--local-provider"]).unwrap_or(in_config.into());
    }
    config["model_provider"].as_str().unwrap_or("openai").into()
}

/// The last `-c` for a key wins, so foldlog's goes after the user's. Codex knows Azure by the URL's host.
fn override_url(plan: &mut Plan, key: &str, destination: Destination) -> Result<()> {
    let url = plan.mounts.add_recognizable(destination)?;
    let end = plan.arguments.uses(&CONFIG_FLAG).pop().map_or(0, |last| last.place.end);
    plan.arguments.splice(end..end, "-c", format!("{key}={}", toml::Value::from(url)));
    Ok(())
}

/// Codex takes `/v1` off this URL to reach the server's own API, so the proxy's URL must end as the server's does.
fn redirect_local_server(plan: &mut Plan, default_port: &str) -> Result<()> {
    const LOCAL_URL: &str = "CODEX_OSS_BASE_URL";
    let port = plan.variable("CODEX_OSS_PORT")?.unwrap_or(default_port.into());
    let base = plan.variable(LOCAL_URL)?.unwrap_or(format!("http://localhost:{port}/v1"));
    let url = plan.mounts.add_recognizable(Destination::named(&base, LOCAL_URL)?)?;
    plan.set(LOCAL_URL, url, None);
    Ok(())
}
