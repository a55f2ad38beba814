//! Help, wrong usage, pipes and terminals.

use std::{io, process::Stdio};

use serde_json::json;

use crate::support::*;

const COMMANDS: [&str; 15] = [
    "run",
    "serve",
    "replay",
    "compact",
    "sessions",
    "inspect",
    "export",
    "search",
    "verify",
    "delete",
    "redact",
    "expire",
    "fork",
    "copy",
    "completions",
];

#[test]
fn each_command_has_an_example_and_is_completed() {
    let folder = Folder::new();
    let scripts = ["bash", "zsh", "fish"].map(|shell| folder.run(&format!("completions {shell}")).ok());
    for command in COMMANDS {
        let help = folder.run(&format!("{command} --help")).ok();
        assert!(help.split_once("Example").unwrap().1.contains(&format!("foldlog {command} ")), "{help}");
        assert!(scripts.iter().all(|script| script.contains(command)));
    }
    assert_eq!(folder.run("--version").ok(), concat!("foldlog ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn wrong_usage_is_status_2() {
    let folder = Folder::new();
    for (line, cause) in [
        ("", "Usage"),
        ("fold", "fold"),
        ("compact", "TRANSCRIPT"),
        ("replay sample.json --window 0", "--window"),
        ("replay sample.json --window many", "--window"),
        ("replay sample.json --window 4000 --max-output 4000", "no room"),
        ("replay sample.json --preset best", "reference"),
        ("replay sample.json --send", "--base-url"),
        ("export --store log.db", "--session"),
        ("expire --older-than 1d", "--store"),
        ("serve --upstream localhost:1", "http://"),
    ] {
        assert_eq!(folder.run(line).fails(2, cause), "");
    }
}

#[test]
fn no_color_is_obeyed() {
    let folder = Folder::new();
    let help =
        |no_color| Ran::of(folder.command("--help").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color), "").ok();
    assert!(help("").contains('\x1b') && !help("1").contains('\x1b'));
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let folder = Folder::with_store();
    let stored = ["export", "inspect", "search rain", "verify"].map(|command| format!("{command} {STORED}"));
    for line in stored.iter().map(String::as_str).chain(["--help", "completions bash", REPLAY_SAMPLE]) {
        let (_, writer) = io::pipe().unwrap();
        let output = folder.command(line).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""), "{line}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_is_a_failure() {
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    let folder = Folder::with_store();
    let output = folder.command(&format!("export {STORED}")).stdout(full).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    const TEXT: &str = "needle \x1b[31m\x07\u{9b}0m\u{202e}";
    let folder = Folder::new();
    let messages = [said("user", TEXT), call("a", TEXT), result("a", TEXT), said("assistant", TEXT)];
    folder.write("chat.json", json!({ "model": TEXT, "messages": messages }).to_string());
    folder.write("bad.json", json!([said(TEXT, TEXT)]).to_string());
    let runs = [
        folder.run_with(&format!("replay chat.json {STORED} --pin"), &[TEXT]),
        folder.run(&format!("inspect {STORED}")),
        folder.run(&format!("search needle {STORED}")),
        folder.run("replay bad.json"),
        folder.run_with("replay", &[TEXT]),
        folder.run_with("export --store log.db --session", &[TEXT]),
    ];
    assert_eq!(runs.each_ref().map(|ran| ran.code.unwrap()), [0, 0, 0, 1, 1, 2]);
    for ran in &runs {
        assert!(!(ran.out.clone() + &ran.err).contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']), "{ran:?}");
    }
    assert!(runs[1].out.contains("needle") && runs[2].out.contains("needle"));
}
