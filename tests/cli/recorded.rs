//! Real conversations, from the `transcripts` folder of `FOLDLOG_SHARED`.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use crate::support::*;

const WINDOW: u64 = 32_000;
/// Files up to this size make the quick test.
const SMALL_BYTES: u64 = 150_000;

#[test]
fn small_transcripts_fit_and_come_back_whole() {
    sweep(|bytes| bytes <= SMALL_BYTES);
}

#[test]
#[ignore = "takes a minute or more in a debug build"]
fn large_transcripts_fit_and_come_back_whole() {
    sweep(|bytes| bytes > SMALL_BYTES);
}

fn sweep(wanted: fn(u64) -> bool) {
    let Some(shared) = env::var_os("FOLDLOG_SHARED") else {
        return left_out("recorded transcripts, because FOLDLOG_SHARED is not set");
    };
    let mut files = transcripts(&Path::new(&shared).canonicalize().unwrap().join("transcripts"));
    files.retain(|file| wanted(file.metadata().unwrap().len()));
    assert!(!files.is_empty());
    for file in files {
        let (folder, name) = (Folder::new(), file.to_str().unwrap());
        let report = folder.run_with(&format!("replay --window {WINDOW} --json {STORED}"), &[name]).json();
        assert!(number(&report["steps"]) > 0 && report["failed_steps"] == 0, "{name}: {report}");
        assert!(number(&report["max_prompt_tokens"]) <= WINDOW - WINDOW / 16, "{name}: {report}");
        folder.run("verify --store log.db").ok();
        if name.ends_with(".json") {
            let original = parse(&fs::read_to_string(&file).unwrap());
            assert_eq!(report["steps"], steps(&original).len(), "{name}");
            let exported = folder.run(&format!("export {STORED}")).json();
            for field in ["system", "tools", "messages"] {
                // As text, so that the order of keys counts.
                let [ours, theirs] = [&exported, &original].map(|body| body[field].to_string());
                assert!(ours == theirs, "{name}: `{field}` differs");
            }
        }
    }
}

fn transcripts(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| transcripts(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|ending| ending == "json" || ending == "jsonl") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}
