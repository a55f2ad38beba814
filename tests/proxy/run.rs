//! `foldlog run`.

use std::process::Stdio;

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
    let proxy = Proxy { url, home: home.into(), process };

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
    assert!(report.contains("2 steps") && report.contains("estimated saving"), "{report}");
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
