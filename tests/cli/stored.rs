//! The commands that work on a store.

use foldlog::{Runtime, store};
use serde_json::json;

use crate::support::*;

const READERS: [&str; 4] = ["inspect", "export", "search rain", "verify"];
const WRITERS: [&str; 3] = ["delete", "fork --at 1 --to new", "copy --to new.db"];

fn ids(folder: &Folder, flags: &str) -> Vec<String> {
    let sessions = folder.run(&format!("sessions --json {flags}")).json();
    list(&sessions).iter().map(|session| session["id"].as_str().unwrap().into()).collect()
}

#[test]
fn export_gives_the_original_and_with_surface_what_the_model_would_get() {
    let (folder, sample) = (Folder::with_store(), parse(SAMPLE));
    let exported = folder.run(&format!("export {STORED}")).json();
    assert_eq!((&exported["messages"], &exported["tools"]), (&sample["messages"], &sample["tools"]));
    let surface = folder.run(&format!("export {STORED} --surface")).ok();
    assert!(surface.len() * 2 < SAMPLE.len() && surface.contains("<compacted-summary>"), "{surface}");
}

#[test]
fn inspect_shows_the_meter_the_surface_and_the_compactions() {
    let folder = Folder::with_store();
    let seen = folder.run(&format!("inspect {STORED} --json")).json();
    assert_eq!(seen["meter"]["window"], 4000);
    assert_eq!(seen["meter"]["nodes"], list(&seen["surface"]).len());
    assert_eq!(seen["meter"]["compactions"], list(&seen["compactions"]).len());
    assert_eq!(seen["surface"][0]["source"], "checkpoint");
    for edit in list(&seen["compactions"]).iter().chain(list(&seen["edits"])) {
        assert!(number(&edit["tokens_after"]) < number(&edit["tokens_before"]), "{edit}");
    }
    let text = folder.run(&format!("inspect {STORED}")).ok();
    assert!(["/ 4,000 tokens", "checkpoint", "digest built by code"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn search_finds_what_was_compacted_in_any_case_and_in_pages() {
    let folder = Folder::with_store();
    let search = |flags: &str, query| folder.run_with(&format!("search {STORED} {flags} --"), &[query]);
    let found = search("--json", "0000020   T   E").json();
    assert_eq!((list(&found["hits"]).len(), &found["hits"][0]["source"]), (1, &json!("tool")));
    assert!(!folder.run(&format!("export {STORED} --surface")).ok().contains("0000020"));

    let (all, first) = (search("--json", "-999").json(), search("--json --limit 2", "-999").json());
    let rest = search(&format!("--json --from {}", first["next"]), "-999").json();
    assert_eq!([list(&first["hits"]), list(&rest["hits"])].concat(), list(&all["hits"]));
    assert_eq!(search("", ".* OR 1=1").ok(), "");
    search("", " ").fails(2, "empty");
}

#[test]
fn a_session_is_forked_copied_listed_and_deleted() {
    let folder = Folder::with_store();
    folder.run(&format!("fork {STORED} --at 2 --to early")).ok();
    folder.run(&format!("fork {STORED} --at 2 --to early")).fails(1, "already exists");
    folder.run(&format!("fork {STORED} --at 99999 --to late")).fails(1, "99999");
    let early = folder.run("export --store log.db --session early").json();
    assert_eq!(list(&early["messages"]), &list(&parse(SAMPLE)["messages"])[..2]);

    assert_eq!(ids(&folder, "--store log.db"), ["early", "sample"]);
    assert_eq!(ids(&folder, "--store log.db --limit 1"), ["early"]);
    assert_eq!(ids(&folder, "--store log.db --after early"), ["sample"]);
    assert_eq!(folder.run("sessions --store log.db").ok().lines().count(), 3);

    folder.run(&format!("copy {STORED} --to backup.db")).ok();
    folder.run(&format!("copy {STORED} --to backup.db")).fails(1, "already exists");
    let original = folder.run(&format!("export {STORED}")).ok();
    folder.run(&format!("delete {STORED}")).ok();
    assert_eq!(ids(&folder, "--store log.db"), ["early"]);
    assert_eq!(folder.run("export --store backup.db --session sample").ok(), original);
}

#[test]
fn what_does_not_exist_is_status_3_and_is_not_created() {
    let folder = Folder::with_store();
    folder.run("sessions --store none.db").fails(3, "none.db");
    for command in READERS.iter().chain(&WRITERS) {
        folder.run(&format!("{command} --store none.db --session sample")).fails(3, "none.db");
        folder.run(&format!("{command} --store log.db --session other")).fails(3, "`other`");
    }
    assert_eq!(folder.files(), ["log.db", "sample.json"]);
}

#[tokio::test]
async fn readers_log_nothing_and_fence_no_writer() {
    let folder = Folder::with_store();
    let store = store::open(folder.path("log.db").to_str().unwrap()).await.unwrap();
    let runtime = Runtime::builder().store(store).start().await.unwrap();
    let session = runtime.session("sample").await.unwrap();
    let _open = session.begin_turn("A turn that stays open.").await.unwrap();
    let next = session.status().await.unwrap().next_seq;
    for command in READERS {
        folder.run(&format!("{command} {STORED}")).ok();
    }
    assert_eq!(folder.run("sessions --store log.db --json").json()[0]["events"], next);
    assert_eq!(session.steer("Still the writer.").await, Ok(next));
    runtime.shutdown().await;
}

#[test]
fn damage_is_named_and_the_readable_part_can_be_saved() {
    let folder = Folder::with_store();
    folder.run(&format!("fork {STORED} --at 2 --to whole")).ok();
    folder.sql("UPDATE events SET record = zeroblob(length(record)) WHERE seq = 12");
    let verified = parse(&folder.run("verify --store log.db --json").fails(1, "`sample` is damaged at seq 12"));
    assert_eq!((&verified["sessions"], list(&verified["damaged"]).len()), (&json!(2), 1));
    folder.run("verify --store log.db --session whole").ok();

    let saved = parse(&folder.run(&format!("export {STORED}")).fails(1, "readable part only"));
    let (saved, sample) = (list(&saved["messages"]), parse(SAMPLE));
    assert!(saved.len() > 5 && list(&sample["messages"]).starts_with(saved));
    folder.run(&format!("inspect {STORED}")).fails(1, "event 12 is damaged");
    folder.run(&format!("search rain {STORED}")).fails(1, "event 12 is damaged");
    folder.run(&format!("delete {STORED}")).ok();
    folder.run("verify --store log.db").ok();
}

#[test]
fn a_log_that_lost_its_end_is_not_exported_in_silence() {
    let folder = Folder::with_store();
    folder.sql("DELETE FROM events WHERE seq >= 12");
    folder.run(&format!("export {STORED}")).fails(1, "readable part only");
    folder.run("verify --store log.db").fails(1, "seq 12");
}

#[test]
fn a_file_that_is_no_store_or_a_newer_one_is_left_untouched() {
    let (text, foreign, newer) = (Folder::new(), Folder::new(), Folder::with_store());
    text.write("log.db", SAMPLE);
    foreign.sql("CREATE TABLE notes (text)");
    newer.sql("PRAGMA user_version = 99");
    for (folder, cause) in [(text, "not a database"), (foreign, "another program"), (newer, "newer release")] {
        let before = folder.read("log.db");
        for command in READERS.iter().chain(&WRITERS).chain(&["replay sample.json --preset reference"]) {
            folder.run(&format!("{command} {STORED}")).fails(1, cause);
        }
        assert!(folder.read("log.db") == before);
        assert_eq!(folder.files(), ["log.db", "sample.json"]);
    }
}

#[test]
fn a_url_selects_postgresql() {
    let Ok(url) = std::env::var("FOLDLOG_POSTGRES") else {
        return left_out("the command on PostgreSQL, because FOLDLOG_POSTGRES is not set");
    };
    let (folder, id) = (Folder::new(), format!("cli-{:x}", fastrand::u64(..)));
    let run = |command: &str| folder.run_with(&format!("{command} --session {id} --store"), &[&url]);
    run(REPLAY_SAMPLE).ok();
    run(REPLAY_SAMPLE).fails(1, "already has messages");
    for command in READERS {
        run(command).ok();
    }
    run("copy --to log.db").ok();
    run("delete").ok();
    run("export").fails(3, &id);
    let copied = folder.run(&format!("export --store log.db --session {id}")).json();
    assert_eq!(copied["messages"], parse(SAMPLE)["messages"]);
}
