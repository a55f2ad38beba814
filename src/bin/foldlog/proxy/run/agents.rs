//! Points a command at the proxy, by what it honours. Its configuration is read, and never written.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::mounts::Mounts;
use crate::proxy::forms::{ANTHROPIC, GOOGLE, OPENAI};

const ANTHROPIC_URL: &str = "ANTHROPIC_BASE_URL";
const OPENAI_URL: &str = "OPENAI_BASE_URL";
const GEMINI_URL: &str = "GOOGLE_GEMINI_BASE_URL";
/// Where Codex goes with a ChatGPT login.
const CHATGPT: &str = "https://chatgpt.com/backend-api/codex";

pub struct Agent {
    pub command: Command,
    /// A file that the command is told to read. It is removed when this is dropped.
    file: Option<NamedTempFile>,
}

/// The command, with the variables that the vendors' libraries read, and what else a known agent needs.
pub fn point(words: &[OsString], mounts: &mut Mounts) -> Result<Agent> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let mut agent = Agent { command: Command::new(program), file: None };
    agent.redirect(ANTHROPIC_URL, ANTHROPIC, mounts)?;
    agent.redirect(OPENAI_URL, &format!("{OPENAI}/v1"), mounts)?;
    agent.redirect(GEMINI_URL, GOOGLE, mounts)?;
    match Path::new(program).file_stem().and_then(|name| name.to_str()) {
        Some("claude") => agent.claude(mounts)?,
        Some("codex") => agent.codex(mounts)?,
        Some("opencode") => agent.opencode(mounts)?,
        Some("pi") => agent.pi(mounts)?,
        _ => {}
    }
    // An HTTP proxy is for the way to the upstream, and could not reach this one.
    let exempt = [variable("no_proxy").or(variable("NO_PROXY")), Some(mounts.host())];
    let exempt = exempt.into_iter().flatten().collect::<Vec<_>>().join(",");
    agent.command.env("NO_PROXY", &exempt).env("no_proxy", &exempt).args(arguments);
    Ok(agent)
}

impl Agent {
    fn redirect(&mut self, name: &str, default: &str, mounts: &mut Mounts) -> Result<()> {
        self.command.env(name, mounts.add(variable(name).as_deref().unwrap_or(default), name)?);
        Ok(())
    }

    fn give_file(&mut self, flag: &str, suffix: &str, content: &str) -> Result<()> {
        let mut file = NamedTempFile::with_suffix(suffix)?;
        file.write_all(content.as_bytes())?;
        self.command.arg(flag).arg(file.path());
        self.file = Some(file);
        Ok(())
    }

    /// A variable in Claude Code's settings beats the environment, and `--settings` beats those.
    fn claude(&mut self, mounts: &mut Mounts) -> Result<()> {
        let users = folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json");
        let files = [".claude/settings.local.json".into(), ".claude/settings.json".into(), users];
        let set = files.iter().find_map(|file| Some(json_file(file)["env"][ANTHROPIC_URL].as_str()?.to_owned()));
        let Some(base) = set.filter(|base| !base.is_empty()) else { return Ok(()) };
        let url = mounts.add(&base, "the base URL in Claude Code's settings")?;
        self.give_file("--settings", ".json", &json!({ "env": { ANTHROPIC_URL: url } }).to_string())
    }

    fn codex(&mut self, mounts: &mut Mounts) -> Result<()> {
        let home = folder("CODEX_HOME", ".codex");
        let config: Value = toml::from_str(&text_file(&home.join("config.toml"))).unwrap_or_default();
        let login = json_file(&home.join("auth.json"));
        let has_key = variable("CODEX_API_KEY").is_some() || login["auth_mode"] == "apikey";
        let default = if login["tokens"].is_object() && !has_key { CHATGPT.into() } else { format!("{OPENAI}/v1") };
        let built_in = config["openai_base_url"].as_str().map(String::from).or(variable(OPENAI_URL)).unwrap_or(default);

        let own = base_urls(&config["model_providers"], "/base_url");
        let own = own.into_iter().map(|(name, base)| (format!("model_providers.{name}.base_url"), base));
        for (key, base) in own.chain([("openai_base_url".into(), built_in)]) {
            let url = mounts.add(&base, &format!("Codex's {key}"))?;
            self.command.arg("-c").arg(format!("{key}=\"{url}\""));
        }
        Ok(())
    }

    fn opencode(&mut self, mounts: &mut Mounts) -> Result<()> {
        const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
        // Its library for Anthropic takes the version to be part of the base.
        self.redirect(ANTHROPIC_URL, &format!("{ANTHROPIC}/v1"), mounts)?;
        let mut inline = match variable(INLINE) {
            Some(text) => serde_json::from_str(&text).context(INLINE)?,
            None => json!({}),
        };
        let users = folder("XDG_CONFIG_HOME", ".config").join("opencode/opencode.json");
        let files = [Some(users), variable("OPENCODE_CONFIG").map(PathBuf::from), Some("opencode.json".into())];
        let configs = files.iter().flatten().map(|file| json_file(file)).chain([inline.clone()]);
        let bases: BTreeMap<_, _> =
            configs.flat_map(|config| base_urls(&config["provider"], "/options/baseURL")).collect();
        for (name, base) in bases {
            // One that opencode fills in from a variable or a file is left to it.
            if let Ok(url) = mounts.add(&base, &name) {
                *place(&mut inline, &["provider", &name, "options", "baseURL"]) = url.into();
            }
        }
        self.command.env(INLINE, inline.to_string());
        Ok(())
    }

    /// pi reads no variable, but an extension can give a provider another URL.
    fn pi(&mut self, mounts: &mut Mounts) -> Result<()> {
        let mut bases = BTreeMap::from([
            ("anthropic".to_owned(), ANTHROPIC.to_owned()),
            ("openai".to_owned(), format!("{OPENAI}/v1")),
            ("google".to_owned(), format!("{GOOGLE}/v1beta")),
        ]);
        let models = json_file(&folder("PI_CODING_AGENT_DIR", ".pi/agent").join("models.json"));
        bases.extend(base_urls(&models["providers"], "/baseUrl"));
        let mut script = String::from("export default function (pi) {\n");
        for (name, base) in bases {
            let url = mounts.add(&base, &format!("the base URL of pi's provider {name}"))?;
            script += &format!("  pi.registerProvider({}, {});\n", json!(name), json!({ "baseUrl": url }));
        }
        self.give_file("--extension", ".js", &(script + "}\n"))
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The folder that a variable names, or else this one in the user's home.
fn folder(name: &str, in_home: &str) -> PathBuf {
    variable(name).map_or_else(|| dirs::home_dir().unwrap_or_default().join(in_home), PathBuf::from)
}

/// A file that is missing or faulty sets nothing. The agent reports the fault itself.
fn text_file(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default().trim_start_matches('\u{feff}').into()
}

fn json_file(path: &Path) -> Value {
    serde_json::from_str(&text_file(path)).unwrap_or_default()
}

/// The name of each of `providers` that has a URL at `pointer`, with that URL.
fn base_urls(providers: &Value, pointer: &str) -> Vec<(String, String)> {
    let providers = providers.as_object().into_iter().flatten();
    providers.filter_map(|(name, provider)| Some((name.clone(), provider.pointer(pointer)?.as_str()?.into()))).collect()
}

/// The value at this path, with objects made on the way to it.
fn place<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Value {
    path.iter().fold(value, |value, key| {
        if !value.is_object() {
            *value = Map::new().into();
        }
        &mut value[*key]
    })
}
