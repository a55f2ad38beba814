//! `foldlog rewind`, and how the other commands read a log that has one.

use crate::support::*;

#[test]
fn a_rewind_hides_a_branch_from_the_readers_until_it_is_returned_to() {
    let folder = Folder::with_store();
    let run = |command: &str, flags: &str| folder.run(&format!("{command} {STORED} {flags}"));
    let whole = run("export", "").json();
    let surface = run("export", "--surface").json();
    let hits = run("search", "e --json").json();
    let second = list(&hits["hits"]).iter().filter(|hit| hit["source"] == "user").nth(1).unwrap()["seq"].clone();

    let said = run("rewind", &format!("--before {second}")).ok();
    let kept = run("export", "").json();
    let kept = list(&kept["messages"]);
    assert_eq!(kept, &list(&whole["messages"])[..kept.len()]);
    assert_eq!(kept.iter().filter(|message| message["role"] == "user").count(), 1);
    assert_eq!(run("export", "--discarded").json(), whole);
    let found = run("search", "e --json").json();
    assert!(list(&found["hits"]).iter().all(|hit| number(&hit["seq"]) < number(&second)));
    let seen = run("inspect", "--json").json();
    assert!(list(&seen["compactions"]).iter().all(|edit| number(&edit["seq"]) < number(&second)));
    run("verify", "").ok();

    let back = said.split_once("Return with ").unwrap().1.trim().trim_end_matches('.');
    run("rewind", back).ok();
    assert_eq!((run("export", "").json(), run("export", "--surface").json()), (whole, surface));
    assert!(run("rewind", back).ok().starts_with("Nothing to rewind"));

    let wrong = run("rewind", "--to 99999");
    assert!(wrong.code == Some(1) && wrong.err.contains("no message has seq 99999"), "{wrong:?}");
    assert_eq!(run("rewind", "").code, Some(2));
    assert_eq!(folder.run("rewind --store log.db --session other --to 2").code, Some(3));
}
