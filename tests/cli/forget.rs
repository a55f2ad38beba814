//! `redact` and `expire`, and the bill in `sessions` and `inspect`.

use serde_json::json;

use crate::support::*;

#[test]
fn redact_reads_the_text_from_standard_input() {
    let folder = Folder::with_store();
    let redact = |text: &str| Ran::of(&mut folder.command(&format!("redact {STORED}")), text);
    let is_stored = || folder.run(&format!("export {STORED}")).ok().contains("0000020");
    assert!(is_stored());
    assert!(redact("\u{feff}0000020\r\n").ok().starts_with("Redacted "));
    assert!(!is_stored());
    folder.run("verify --store log.db").ok();
    assert!(folder.run(&format!("export {STORED}")).ok().contains("[redacted]"));
    assert!(redact("0000020").ok().starts_with("Nothing to redact"));
    redact("\n").fails(1, "empty");
    redact(&"x".repeat(9000)).fails(1, "limit");
}

#[test]
fn redact_with_no_session_reaches_them_all() {
    let folder = Folder::with_store();
    folder.run(&format!("fork {STORED} --at 20 --to trial")).ok();
    let redact = |store: &str| Ran::of(&mut folder.command(&format!("redact --store {store}")), "0000020");
    assert!(redact("log.db").ok().starts_with("Redacted "));
    assert!(!folder.run("export --store log.db --session trial").ok().contains("0000020"));
    assert_eq!(redact("log.db").ok().trim(), "Nothing to redact in any session.");
    assert_eq!(folder.run("sessions --store log.db --json").json().as_array().unwrap().len(), 2);
    redact("none.db").fails(3, "none.db");
    folder.sql("UPDATE events SET record = x'00' WHERE seq = 1");
    redact("log.db").fails(1, "may still be in 2 sessions");
}

#[test]
fn expire_deletes_what_its_dry_run_lists() {
    let folder = Folder::with_store();
    let expire = |flags: &str| folder.run(&format!("expire --store log.db --older-than {flags}"));
    assert_eq!(expire("30d --json").json(), json!([]));
    folder.sql("UPDATE sessions SET updated_ms = updated_ms - 31 * 86400000");
    assert_eq!(expire("32d --json").json(), json!([]));
    let listed = expire("30D --dry-run --json").json();
    assert_eq!(listed[0]["id"], "sample");
    assert_eq!(expire("30d --json").json(), listed);
    folder.run(&format!("inspect {STORED}")).fails(3, "no such session");
    expire("30").fails(2, "unit");
    folder.run("expire --store none.db --older-than 1d").fails(3, "none.db");
}

#[test]
fn sessions_and_inspect_show_the_bill_the_size_and_the_parent() {
    let folder = Folder::new();
    folder.write("log.db", include_bytes!("../stores/samples/v1.sqlite"));
    folder.run("fork --store log.db --session sample --at 10 --to trial").ok();
    let sessions = folder.run("sessions --store log.db --json").json();
    assert_eq!(sessions[0]["bill"][0]["usage"]["prompt_tokens"], 400);
    assert_eq!((&sessions[1]["parent"], &sessions[1]["bill"]), (&json!("sample"), &json!([])));
    let inspected = folder.run(&format!("inspect {STORED} --json")).json();
    assert_eq!((&inspected["bill"], &inspected["bytes"]), (&sessions[0]["bill"], &sessions[0]["bytes"]));
    let totals = folder.run("sessions --store log.db --by-tenant --json").json();
    assert_eq!(number(&totals[0]["bytes"]), number(&sessions[0]["bytes"]) + number(&sessions[1]["bytes"]));
    assert!(folder.run("inspect --store log.db --session trial").ok().contains("Forked from"));
}
