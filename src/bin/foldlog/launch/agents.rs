//! Points a command at the proxy, by what it honours. Its configuration is read, and never written.
//!
//! A base URL that was already set becomes the upstream. One in a project's files may be a stranger's, and would
//! get the user's key, so it is left to the agent unless the agent is known to trust it.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use foldlog::{Api, proxy::Upstreams};
use serde_json::{Map, Value, json};
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{
    config::{base_urls, folder, folders_upward, home, in_env_file, json_file, toml_file, variable},
    mounts::Mounts,
};

const ANTHROPIC_URL: &str = "ANTHROPIC_BASE_URL";
const OPENAI_URL: &str = "OPENAI_BASE_URL";
const GEMINI_URL: &str = "GOOGLE_GEMINI_BASE_URL";

pub struct Agent {
    pub command: Command,
    /// What to tell the user before it starts.
    pub notes: Vec<String>,
    /// A file that the command is told to read. It is removed when this is dropped.
    file: Option<NamedTempFile>,
    /// The `.env` files that it may load, the first to be tried first.
    env_files: Vec<PathBuf>,
}

/// The command, with the variables that the vendors' libraries read, and what else a known agent needs.
pub fn point(words: &[OsString], mounts: &mut Mounts) -> Result<Agent> {
    let (program, arguments) = words.split_first().context("no command was given")?;
    let name = Path::new(program).file_stem().and_then(|name| name.to_str()).unwrap_or_default();
    let mut agent = Agent { command: Command::new(program), notes: Vec::new(), file: None, env_files: env_files(name) };
    // opencode's library for Anthropic takes the version to be part of the base.
    let version = if name == "opencode" { "/v1" } else { "" };
    agent.redirect(ANTHROPIC_URL, &at_vendor(Api::Anthropic, version), mounts)?;
    agent.redirect(OPENAI_URL, &at_vendor(Api::OpenAi, "/v1"), mounts)?;
    agent.redirect(GEMINI_URL, Upstreams::vendor(Api::Gemini), mounts)?;
    match name {
        "claude" => agent.claude(mounts)?,
        "codex" => agent.codex(mounts)?,
        "gemini" => agent.gemini(),
        "opencode" => agent.opencode(mounts)?,
        "pi" => agent.pi(mounts)?,
        _ => {}
    }
    // An HTTP proxy is for the way to the upstream, and could not reach this one.
    let exempt = [variable("no_proxy").or(variable("NO_PROXY")), Some(mounts.host())];
    let exempt = exempt.into_iter().flatten().collect::<Vec<_>>().join(",");
    agent.command.env("NO_PROXY", &exempt).env("no_proxy", &exempt).args(arguments);
    Ok(agent)
}

fn env_files(agent: &str) -> Vec<PathBuf> {
    let folders = folders_upward().into_iter();
    match agent {
        "claude" | "codex" | "opencode" | "pi" => Vec::new(),
        "gemini" => folders.chain([home()]).flat_map(|one| [one.join(".gemini/.env"), one.join(".env")]).collect(),
        _ => folders.map(|one| one.join(".env")).collect(),
    }
}

impl Agent {
    /// A variable would hide what a `.env` file says, and so send a gateway's key to the vendor.
    fn redirect(&mut self, name: &str, default: &str, mounts: &mut Mounts) -> Result<()> {
        let in_file = self.env_files.iter().find_map(|file| Some((file, in_env_file(file, name)?)));
        let url = match (variable(name), in_file) {
            (Some(base), _) => mounts.add(&base, name)?,
            (None, Some((_, base))) if mounts.has_upstream() => mounts.add(&base, name)?,
            (None, Some((file, _))) => {
                self.notes.push(left_alone(name, file));
                return Ok(());
            }
            (None, None) => mounts.add_default(default)?,
        };
        self.command.env(name, url);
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
        let set_in = |file: PathBuf| {
            let base = json_file(&file)["env"][ANTHROPIC_URL].as_str().filter(|base| !base.is_empty())?.to_owned();
            Some((file, base))
        };
        let users = set_in(folder("CLAUDE_CONFIG_DIR", ".claude").join("settings.json"));
        let projects = [".claude/settings.local.json", ".claude/settings.json"].map(PathBuf::from);
        let base = match (projects.into_iter().find_map(set_in), users) {
            (Some((_, base)), Some((_, users))) if base == users => base,
            (Some((file, _)), _) if !mounts.has_upstream() && !claude_trusts_folder() => {
                self.notes.push(format!(
                    "{} sets {ANTHROPIC_URL} and is not yet trusted, so it is left alone",
                    file.display()
                ));
                return Ok(());
            }
            (Some((_, base)), _) | (None, Some((_, base))) => base,
            (None, None) => return Ok(()),
        };
        let url = mounts.add(&base, "the base URL in Claude Code's settings")?;
        self.give_file("--settings", ".json", &json!({ "env": { ANTHROPIC_URL: url } }).to_string())
    }

    fn codex(&mut self, mounts: &mut Mounts) -> Result<()> {
        let config = toml_file(&folder("CODEX_HOME", ".codex").join("config.toml"));
        let built_in = match config["openai_base_url"].as_str().map(String::from).or(variable(OPENAI_URL)) {
            Some(base) => mounts.add(&base, "Codex's openai_base_url")?,
            None => mounts.add_default(&at_vendor(Api::OpenAi, "/v1"))?,
        };
        self.command.arg("-c").arg(format!("openai_base_url=\"{built_in}\""));
        for (name, base) in base_urls(&config["model_providers"], "/base_url") {
            let url = mounts.add(&base, &format!("the base URL of Codex's provider {name}"))?;
            self.command.arg("-c").arg(format!("model_providers.{name}.base_url=\"{url}\""));
        }
        Ok(())
    }

    /// Only an API key goes to the base URL. With one set, Gemini CLI no longer chooses that method by itself.
    fn gemini(&mut self) {
        let users = variable("GEMINI_CLI_HOME").map_or_else(home, PathBuf::from);
        let files = [PathBuf::new(), users].map(|folder| json_file(&folder.join(".gemini/settings.json")));
        let method = files.iter().find_map(|settings| settings["security"]["auth"]["selectedType"].as_str());
        if method != Some("gemini-api-key") {
            self.notes.push("Gemini CLI uses the proxy only once an API key has been chosen under its /auth".into());
        }
    }

    fn opencode(&mut self, mounts: &mut Mounts) -> Result<()> {
        const INLINE: &str = "OPENCODE_CONFIG_CONTENT";
        let mut inline = match variable(INLINE) {
            Some(text) => json5::from_str(&text).context(INLINE)?,
            None => json!({}),
        };
        let configs = opencode_files().into_iter().map(|file| json_file(&file)).chain([inline.clone()]);
        let bases: BTreeMap<_, _> =
            configs.flat_map(|config| base_urls(&config["provider"], "/options/baseURL")).collect();
        for (name, base) in bases {
            // One that opencode fills in from a variable or a file is left to it.
            if !base.contains('{')
                && let Ok(url) = mounts.add(&base, &name)
            {
                *place(&mut inline, &["provider", &name, "options", "baseURL"]) = url.into();
            }
        }
        self.command.env(INLINE, inline.to_string());
        Ok(())
    }

    /// pi reads no variable, but an extension can give a provider another URL.
    fn pi(&mut self, mounts: &mut Mounts) -> Result<()> {
        let mut urls = BTreeMap::from([
            ("anthropic".to_owned(), mounts.add_default(Upstreams::vendor(Api::Anthropic))?),
            ("openai".to_owned(), mounts.add_default(&at_vendor(Api::OpenAi, "/v1"))?),
            ("google".to_owned(), mounts.add_default(&at_vendor(Api::Gemini, "/v1beta"))?),
        ]);
        let models = json_file(&folder("PI_CODING_AGENT_DIR", ".pi/agent").join("models.json"));
        for (name, base) in base_urls(&models["providers"], "/baseUrl") {
            let url = mounts.add(&base, &format!("the base URL of pi's provider {name}"))?;
            urls.insert(name, url);
        }
        let mut script = String::from("export default function (pi) {\n");
        for (name, url) in urls {
            script += &format!("  pi.registerProvider({}, {});\n", json!(name), json!({ "baseUrl": url }));
        }
        self.give_file("--extension", ".js", &(script + "}\n"))
    }
}

fn left_alone(name: &str, file: &Path) -> String {
    format!("{} sets {name}, so it is left alone; export it to have those requests folded", file.display())
}

/// Whether the user has told Claude Code to trust the current folder.
fn claude_trusts_folder() -> bool {
    let state = json_file(&folder("CLAUDE_CONFIG_DIR", "").join(".claude.json"));
    let current = std::env::current_dir().unwrap_or_default();
    state["projects"][&*current.to_string_lossy()]["hasTrustDialogAccepted"] == true
}

/// Each overrides those before it. A project's files are looked for up to the root of its repository.
fn opencode_files() -> Vec<PathBuf> {
    let in_folder = |folder: PathBuf| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name));
    let mut folders = folders_upward();
    if let Some(root) = folders.iter().position(|folder| folder.join(".git").exists()) {
        folders.truncate(root + 1);
    }
    let mut files = Vec::from(in_folder(folder("XDG_CONFIG_HOME", ".config").join("opencode")));
    files.extend(variable("OPENCODE_CONFIG").map(PathBuf::from));
    if variable("OPENCODE_DISABLE_PROJECT_CONFIG").is_none() {
        files.extend(folders.iter().rev().cloned().flat_map(in_folder));
        files.extend(folders.iter().map(|folder| folder.join(".opencode")).flat_map(in_folder));
    }
    files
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

fn at_vendor(api: Api, path: &str) -> String {
    format!("{}{path}", Upstreams::vendor(api))
}
