//! `foldlog run`.

use std::{fs, os::unix::fs::symlink, process::Stdio};

use foldlog::Api;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    agent::Agent,
    model::Model,
    support::{Proxy, foldlog, http},
};

#[tokio::test]
async fn a_command_keeps_its_base_url_its_session_its_signals_and_its_status() {
    let model = Model::start().await;
    let home = TempDir::new().unwrap();
    let script = r#"trap 'exit 7' TERM; echo "$ANTHROPIC_BASE_URL"; while sleep 0.05; do :; done"#;
    let mut command = foldlog(&home);
    command.args(["run", "--upstream", &model.url, "--", "sh", "-c", script]);
    command.env("ANTHROPIC_BASE_URL", format!("{}/gateway", model.url));
    let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let proxy = Proxy { url, pages: String::new(), home: home.into(), process };

    let mut agent = Agent::new(Api::Anthropic, true);
    agent.step(&proxy).await;
    agent.key = "a-refreshed-token";
    agent.step(&proxy).await;
    assert_eq!(model.last().uri, "/gateway/v1/messages");
    let without_secret = reqwest::Url::parse(&proxy.url).unwrap().join("/v1/messages").unwrap();
    assert_eq!(http().post(without_secret).send().await.unwrap().status(), 404);

    kill_process(Pid::from_raw(proxy.process.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    let output = proxy.process.wait_with_output().await.unwrap();
    let report = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert!(report.contains("2 steps") && report.contains("a saving of 0%"), "{report}");
    let inspect = report.split_once("see it with: foldlog ").unwrap().1;
    assert!(foldlog(&proxy.home).args(inspect.split_whitespace()).output().await.unwrap().status.success());
    let listed = foldlog(&proxy.home).args(["sessions", "--json"]).output().await.unwrap();
    assert_eq!(serde_json::from_slice::<Vec<serde_json::Value>>(&listed.stdout).unwrap().len(), 1);
}

#[tokio::test]
async fn it_exits_as_a_shell_would() {
    let model = Model::start().await;
    let home = TempDir::new().unwrap();
    for (command, code) in [(&["true"][..], 0), (&["sh", "-c", "kill -9 $$"], 137), (&["./missing"], 127)] {
        let output = foldlog(&home).args(["run", "--upstream", &model.url, "--"]).args(command).output().await.unwrap();
        assert_eq!(output.status.code(), Some(code));
    }
}

/// What a command of this name is given, and what its user is told.
async fn given_to(agent: &str, files: &[(&str, &str)]) -> (String, String) {
    let home = TempDir::new().unwrap();
    let project = home.path().join("project");
    for (path, text) in files {
        let path = home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("PROJECT", project.to_str().unwrap())).unwrap();
    }
    fs::create_dir_all(&project).unwrap();
    let script = home.path().join(agent);
    symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proxy/print-given.sh"), &script).unwrap();
    let mut command = foldlog(&home);
    let output = command.args(["run", "--store", ":memory:", "--"]).arg(script).current_dir(project).output().await;
    let output = output.unwrap();
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

/// The scripts send no request.
#[tokio::test]
async fn a_url_in_an_agents_own_configuration_is_replaced_by_the_proxys() {
    let claude = r#"{"env": {"ANTHROPIC_BASE_URL": "http://gateway.test"}}"#;
    let trust = r#"{"projects": {"PROJECT": {"hasTrustDialogAccepted": true}}}"#;
    let codex = "[model_providers.own]\nbase_url = 'http://gateway.test'";
    for (agent, files, given) in [
        ("claude", &[(".claude/settings.json", claude)][..], r#"{"ANTHROPIC_BASE_URL":""#),
        ("claude", &[("project/.claude/settings.json", claude), (".claude.json", trust)], r#"{"ANTHROPIC_BASE_URL":""#),
        ("codex", &[(".codex/config.toml", codex)], r#"-c model_providers.own.base_url=""#),
    ] {
        let (output, _) = given_to(agent, files).await;
        assert!(output.contains(&format!("{given}http://127.0.0.1:")), "{agent}: {output}");
    }
}

#[tokio::test]
async fn a_url_in_a_projects_files_is_neither_hidden_nor_followed() {
    let claude = r#"{"env": {"ANTHROPIC_BASE_URL": "http://gateway.test"}}"#;
    for (agent, file, not_given) in [
        ("claude", ("project/.claude/settings.json", claude), "--settings"),
        ("gemini", (".gemini/.env", "GOOGLE_GEMINI_BASE_URL=http://gateway.test"), "GOOGLE_GEMINI_BASE_URL"),
        ("own", ("project/.env", "export OPENAI_BASE_URL='http://gateway.test'"), "OPENAI_BASE_URL"),
    ] {
        let (output, notes) = given_to(agent, &[file]).await;
        assert!(output.contains("HOME=") && !output.contains(not_given), "{agent}: {output}");
        assert!(notes.contains("left alone"), "{notes}");
    }
}
