//! The page, in a real browser.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use serde_json::{Value, json};

use crate::{
    provider::{Answer, Provider},
    support::*,
    webdriver::*,
};

const MARKUP: &str = r#""'></pre></title></style></script><!--<b id=marked>bold</b><script>document.title=1</script>"#;
const MOST_BYTES: usize = 10_000_000;

/// The sample's store and page, and what `inspect` says of it.
fn sample() -> (Folder, Value) {
    let folder = Folder::with_store();
    let seen = folder.run(&format!("inspect {STORED} --json --html page.html")).json();
    (folder, seen)
}

/// Replays the messages into `log.db` and `page.html`.
fn replayed(messages: Vec<Value>, flags: &str) -> (Folder, Value) {
    let folder = Folder::new();
    folder.write("chat.json", Value::from(messages).to_string());
    let report = folder.run(&format!("replay chat.json {STORED} --html page.html --json {flags}")).json();
    (folder, report)
}

fn files(count: usize, lines: usize) -> Vec<Value> {
    reads(
        (0..count).map(|file| format!("const SECRET_{file}_X: u8;\n{}", "the river runs by the mill\n".repeat(lines))),
    )
}

#[test]
fn a_step_is_shown_as_the_terminal_shows_it() {
    let Some(browser) = Browser::start() else { return };
    let (folder, seen) = sample();
    let after_edits = list(&seen["compactions"]).iter().chain(list(&seen["edits"])).map(|edit| number(&edit["step"]));
    for step in after_edits.flat_map(|step| [step - 1, step]).take(8).chain([1, number(&seen["steps"])]) {
        let told = folder.run(&format!("inspect {STORED} --step {step} --json")).json();
        browser.open(&folder, &format!("step={step}"));
        browser.eval("document.querySelectorAll('.run').forEach(run => run.open = true)");
        browser.wait_for("!document.querySelector('.run:not(:has(.row))')");
        let rows = "[...document.querySelectorAll('.rows > .row')].map(row => row.querySelector('.seq').textContent \
            + ' ' + row.classList[2] + ' ' + (row.querySelector('.seen .size')?.textContent.replace(',', '') ?? null))";
        let row = |row: &Value| format!("{} {} {}", row["seq"], row["state"].as_str().unwrap(), row["sent_tokens"]);
        assert_eq!(browser.eval(rows), list(&told["messages"]).iter().map(row).collect::<Value>(), "step {step}");
        let layers: u64 = browser.texts("#prompts [data-layer]").iter().map(|layer| figure(layer)).sum();
        assert!(layers.abs_diff(number(&told["tokens"])) <= 3, "the legend has {layers} at step {step}");
    }
}

#[test]
fn a_search_tells_when_a_file_left_and_by_which_edit() {
    let Some(browser) = Browser::start() else { return };
    let (folder, _) = replayed(files(12, 100), "--window 5000");
    let last = folder.run(&format!("inspect {STORED} --step 13 --json")).json();
    let is_result = |row: &&Value| row["subject"] == "read_file src/file1.rs" && row["source"] == "tool";
    let result = list(&last["messages"]).iter().find(is_result).unwrap();
    assert_eq!(result["state"], "masked");
    let since = number(&result["since"]);

    browser.open(&folder, "");
    browser.press("/FILE1.rs");
    assert_eq!(browser.texts(".hit.tool code"), ["read_file src/file1.rs"]);
    assert!(browser.text(".key.held").ends_with(&format!("step 3 to step {}.", since - 1)));
    assert!(browser.text(".key.named").ends_with("step 3 to now."));
    assert!(browser.text(".hit.tool .fate").contains(&format!("step 3 → Masked before step {since}")));

    browser.press("\u{e003}".repeat(8).as_str());
    browser.press("u8; secret_1_x");
    assert!(browser.text(".key.named").ends_with(&format!("step 3 to step {}.", since - 1)));
    browser.click(".hit.tool .fate a[href^='#edit']");
    assert_eq!(browser.eval("location.hash"), format!("#edit={}", result["edit"]));
    assert!(browser.texts("#edit-details .masked code").contains(&"read_file src/file1.rs".into()));
    browser.open(&folder, "search=(no+[such");
    assert_eq!(browser.text("#view-search h2"), "Found in no message");
}

#[test]
fn a_change_far_into_a_message_is_marked_and_in_view() {
    let Some(browser) = Browser::start() else { return };
    let long: String = (0..2000).map(|line| format!("line {line}\n")).collect();
    let (folder, _) = replayed(reads([long]), "--window 6000");
    browser.open(&folder, "step=2");
    browser.click(".row.tool:not(.whole) summary");
    assert!(browser.texts("del").contains(&"line 1000\n".into()) && !browser.texts("del").contains(&"line 5\n".into()));
    assert!(browser.texts("ins").concat().contains("by the system"));
    let is_in_view = "[...document.querySelectorAll('.sides pre')].map(pre => { \
        const top = pre.querySelector('del, ins').offsetTop; \
        return pre.scrollTop > 0 && top >= pre.scrollTop && top < pre.scrollTop + pre.clientHeight })";
    assert_eq!(browser.eval(is_in_view), json!([true, true]));
}

#[test]
fn marks_do_not_overlap_and_lead_to_every_edit() {
    let Some(browser) = Browser::start() else { return };
    let (folder, _) = replayed(files(40, 100), "--window 4000");
    browser.open(&folder, "edit");
    let edits = browser.eval("[...document.querySelectorAll('#edit-list a')].map(link => link.hash)");
    browser.open(&folder, "step");
    browser.resize(360);
    let marks = browser.texts("#marks a");
    assert!(marks.len() < list(&edits).len(), "no marks lie close: {edits}");

    let mut opened = Vec::new();
    for (index, count) in marks.iter().enumerate() {
        for _ in 0..count.parse().unwrap_or(1) {
            let mark = format!("#marks a:nth-child({})", index + 1);
            browser.click(&mark);
            assert_eq!(browser.eval(&format!("document.querySelector('.open').matches('{mark}')")), true);
            opened.push(browser.eval("document.querySelector('#edit-list [aria-current]').hash"));
            assert_eq!(opened.last(), Some(&browser.eval("location.hash")));
        }
    }
    assert!(opened.len() == list(&edits).len() && list(&edits).iter().all(|edit| opened.contains(edit)));
}

#[test]
fn only_what_became_smaller_is_listed_as_having_left() {
    let Some(browser) = Browser::start() else { return };
    // The result of an old write gains a note when the call's arguments are masked.
    let mut messages = vec![said("user", "Write each file.")];
    for file in 0..12 {
        let mut reply = call(&file.to_string(), "write_file");
        let arguments =
            json!({ "path": format!("file{file}.txt"), "content": "the river runs by the mill\n".repeat(100) });
        reply["tool_calls"][0]["function"]["arguments"] = arguments.to_string().into();
        messages.extend([reply, result(&file.to_string(), "ok")]);
    }
    let (folder, _) = replayed(messages, "--window 5000");
    let edit = folder.run(&format!("inspect {STORED} --json")).json()["edits"][0].clone();
    browser.open(&folder, &format!("edit={}", edit["seq"]));
    let left = browser.texts("#edit-details .masked .who");
    assert_eq!(left, vec!["model"; number(&edit["messages"]) as usize]);
    assert_eq!(browser.texts("#edit-details .annotated .who"), vec!["tool"; left.len()]);
    let headings = browser.texts("#edit-details .columns h3:first-child");
    assert!(headings[0].starts_with("What left") && headings[1].starts_with("Changed, and no smaller"), "{headings:?}");
}

#[test]
fn the_keyboard_reaches_everything_in_the_order_of_the_screen() {
    let Some(browser) = Browser::start() else { return };
    let (folder, seen) = sample();
    browser.open(&folder, "");
    let next = || {
        browser.press(TAB);
        browser.eval("document.activeElement.id || document.activeElement.tagName")
    };
    let order = ["tab-step", "tab-edit", "tab-saving", "tab-troubles", "query", "step-number", "step-slider"];
    assert_eq!(order.map(|_| next()), order);
    browser.press(LEFT);
    let steps = number(&seen["steps"]);
    assert_eq!(browser.text("#view-step h2"), format!("Step {} of {steps}", steps - 1));
    browser.press(END);
    assert_eq!(browser.text("#view-step h2"), "What would be sent now");
    let oldest_first = browser.texts("#view-step .seq");
    browser.press(&format!("{TAB} "));
    assert!(browser.texts("#view-step .seq").iter().eq(oldest_first.iter().rev()));

    browser.eval("document.getElementById('tab-edit').focus()");
    browser.press(ENTER);
    browser.press(&format!("{}{DOWN}", TAB.repeat(5)));
    let open = "#edit-list a:nth-child(2)[aria-current]:focus";
    let step = browser.text(&format!("{open} span"));
    assert!(browser.text("#edit-details h2").ends_with(&step));
    // The list is one stop, and the details follow it.
    browser.press(&format!("{TAB}{ENTER}"));
    assert!(browser.text("#view-step h2").starts_with(&step.replace("step", "Step")));
    assert_eq!(browser.eval("document.activeElement.id"), "view-step");
}

#[test]
fn no_view_is_wider_than_a_narrow_screen() {
    let Some(browser) = Browser::start() else { return };
    let (folder, seen) = sample();
    browser.resize(320);
    for view in ["step", &format!("edit={}", seen["compactions"][0]["seq"]), "search=reader", "saving", "troubles"] {
        browser.open(&folder, view);
        browser.eval("document.querySelectorAll('details').forEach(one => one.open = true)");
        browser.wait_for("!document.querySelector('details[open]:not(:has(.content))')");
        assert!(number(&browser.eval("document.documentElement.scrollWidth")) <= 320, "{view}");
    }
}

#[test]
fn a_large_window_does_not_flatten_the_chart() {
    let Some(browser) = Browser::start() else { return };
    let (folder, _) = replayed(files(5, 100), "--window 1000000");
    browser.open(&folder, "edit");
    assert!(browser.eval("document.querySelector('path.tool').getBBox().height").as_f64().unwrap() > 90.0);
    assert!(browser.text(".legend .window").contains("above the chart"));
    assert_eq!(browser.text("#view-edit"), "Nothing has been masked or compacted.");
}

#[test]
fn markup_stays_text_and_control_characters_can_be_seen() {
    let Some(browser) = Browser::start() else { return };
    let long = format!("{}\u{1b}[0m\0\u{202e}", MARKUP.repeat(8));
    let mut messages = Vec::new();
    for turn in 0..12 {
        let (id, tool) = (turn.to_string(), format!("tool{MARKUP}"));
        messages.extend([said("user", &long), call(&id, &tool), result(&id, &long), said("assistant", &long)]);
    }
    let folder = Folder::new();
    folder.write("chat.json", json!({ "model": MARKUP, "messages": messages }).to_string());
    let report = folder.run_with("replay chat.json --window 4000 --html page.html --json --session", &[MARKUP]).json();
    assert!(number(&report["compactions"]) > 0, "{report}");

    for view in ["edit", "search=<b+id=marked>", "step"] {
        browser.open(&folder, view);
        browser.eval("document.querySelectorAll('details').forEach(one => one.open = true)");
        browser.wait_for("!document.querySelector('details[open]:not(:has(.content))')");
        assert_eq!(browser.texts("#marked, script").len(), 3, "{view} has more than the page's own scripts");
    }
    assert!(browser.texts("h1, title").iter().all(|heading| heading.starts_with(MARKUP)));
    assert_eq!(browser.texts(".about code")[0], format!("tool{MARKUP}"));
    assert_eq!(browser.texts(".reply pre"), [format!("{}␛[0m␀⟨U+202E⟩", MARKUP.repeat(8))]);
}

#[test]
fn failures_and_rewinds_are_listed_with_their_causes() {
    let Some(browser) = Browser::start() else { return };
    let provider = Provider::start(|seen, _| match seen.step() {
        Some(2) => Answer::Refusal(500, "the <b>server</b> is on fire"),
        Some(_) => Answer::Reply(0),
        None => Answer::Refusal(400, "no summaries today"),
    });
    let folder = Folder::new();
    folder.run(&format!("{REPLAY_SAMPLE} {STORED} --preset reference --send {}", provider.flag)).ok();
    let hits = folder.run(&format!("search {STORED} e --json")).json();
    let last_words = list(&hits["hits"]).iter().rfind(|hit| hit["source"] == "user").unwrap();
    folder.run(&format!("rewind {STORED} --before {}", last_words["seq"])).ok();
    let told = folder.run(&format!("inspect {STORED} --html page.html")).ok();

    browser.open(&folder, "troubles");
    let listed = browser.texts("#troubles li");
    for (what, cause) in
        [("Failed step", "<b>server</b>"), ("Failed compaction", "no summaries"), ("Rewind", "discarded")]
    {
        assert!(listed.iter().any(|one| one.contains(what) && one.contains(cause)), "{what}: {listed:?}");
        assert!(told.lines().any(|line| line.contains(&what.to_lowercase()) && line.contains(cause)), "{told}");
    }
    assert_eq!(figure(&browser.text("#tab-troubles span")), listed.len() as u64);
    browser.click("#troubles a[href^='#edit']");
    assert!(browser.text("#edit-details").contains("no summaries today"));
}

/// A Claude Code log of reads, with what each step was billed.
fn billed_log() -> String {
    let mut records = vec![json!({ "type": "user", "message": said("user", "Read each file.") })];
    for file in 0..14 {
        let id = format!("toolu_{file}");
        let call =
            json!({ "type": "tool_use", "id": id, "name": "Read", "input": { "file_path": format!("f{file}") } });
        let usage =
            json!({ "input_tokens": 3, "cache_read_input_tokens": 720 * file, "cache_creation_input_tokens": 720 });
        let reply = json!({ "id": id, "role": "assistant", "model": "claude", "content": [call], "usage": usage });
        let result =
            json!({ "type": "tool_result", "tool_use_id": id, "content": "the river runs by the mill\n".repeat(100) });
        records.push(json!({ "type": "assistant", "message": reply }));
        records.push(json!({ "type": "user", "message": { "role": "user", "content": [result] } }));
    }
    records.iter().map(|record| format!("{record}\n")).collect()
}

#[test]
fn the_pages_figures_are_the_terminals() {
    let Some(browser) = Browser::start() else { return };
    // Its count is unlike foldlog's own.
    let provider = Provider::start(|seen, _| Answer::Reply(seen.body.to_string().len() as u64 / 3));
    let send = format!("--send {}", provider.flag);
    for (log, flags) in [("sample.json", ""), ("sample.json", &send), ("billed.jsonl", ""), ("billed.jsonl", &send)] {
        let folder = Folder::new();
        folder.write("billed.jsonl", billed_log());
        let sent_before = provider.steps().len();
        let told = folder.run(&format!("replay {log} --window 6000 {STORED} --html page.html {flags}")).ok();
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let lines: Vec<_> = told.lines().map(words).collect();

        browser.open(&folder, "saving");
        let rows = browser.eval("[...document.querySelectorAll('#totals div, .costs tr')].map(row => row.innerText)");
        let rows: Vec<_> = list(&rows).iter().map(|row| words(row.as_str().unwrap())).collect();
        let is_told = |row: &String| match row.strip_prefix("Tokens sent ") {
            Some(sent) => lines.iter().any(|line| line.starts_with(&format!("All prompts {sent} "))),
            None => lines.contains(row),
        };
        assert!(rows.len() >= 14 && rows.iter().all(is_told), "{rows:#?} against {told}");
        assert!(told.contains(browser.text("#verdict").strip_prefix("It cost").unwrap()));
        // Of 14 steps, the last reads 13 times 720 tokens, and each writes 720.
        assert_eq!(rows.contains(&"Billed, as recorded 19,194 tokens".into()), log == "billed.jsonl", "{rows:#?}");

        let cache: u64 = browser.texts("#view-saving-by-step [data-layer]").iter().map(|layer| figure(layer)).sum();
        assert_eq!(cache, figure(browser.text(".chosen-step").split(' ').next().unwrap()));
        if flags == send {
            let sent = provider.steps().split_off(sent_before);
            let counted: u64 = sent.iter().map(|seen| seen.body.to_string().len() as u64 / 3).sum();
            assert_eq!(figure(&browser.text("#totals div:last-child dd")), counted);
        }
        if log == "sample.json" {
            let inspected = folder.run(&format!("inspect {STORED}")).ok();
            assert!(inspected.contains(&told[told.find("\nTokens  ").unwrap()..]), "{inspected}");
        }
    }
}

#[test]
fn a_page_that_would_be_too_large_says_what_it_leaves_out() {
    let Some(browser) = Browser::start() else { return };
    // Each `<` takes six bytes in the page.
    let messages = reads((0..30).map(|file| format!("{file} {}", "< a ".repeat(50_000))));
    let (folder, _) = replayed(messages, "--preset reference --window 200000");
    assert!((MOST_BYTES / 2..MOST_BYTES).contains(&folder.read("page.html").len()));
    browser.open(&folder, "step=2");
    assert!(browser.text("#left-out").contains("are left out"));
    browser.click(".row.tool summary");
    assert!(browser.text(".row.tool pre i").contains("not in this page"));
    browser.open(&folder, "search=file7.rs");
    assert!(
        browser.text(".hit.tool .fate").contains("step 9") && browser.text("#view-search").contains("not searched")
    );
}

struct Served(Child);

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_proxy_lists_its_sessions_and_a_page_notices_that_its_log_has_grown() {
    let Some(browser) = Browser::start() else { return };
    let ((folder, seen), provider) = (sample(), Provider::healthy());
    let upstream = provider.flag.replace("--base-url", "--upstream");
    let mut command = folder.command(&format!("serve --listen 127.0.0.1:0 --store log.db {upstream}"));
    let mut proxy = Served(command.env_remove("FOLDLOG_PAGE_TOKEN").stderr(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(proxy.0.stderr.take().unwrap()).lines();
    browser.visit(&lines.find_map(|line| Some(line.unwrap().split_once("shown at ")?.1.to_owned())).unwrap());
    browser.click(".sessions a");
    assert!(browser.text("h1").starts_with("The daily report"));
    assert_eq!(figure(&browser.text("#totals dd")), number(&seen["steps"]));
    assert_eq!(browser.eval("document.getElementById('news').hidden"), true);

    let hits = folder.run(&format!("search {STORED} e --json")).json();
    let first_reply = list(&hits["hits"]).iter().find(|hit| hit["source"] == "model").unwrap();
    folder.run(&format!("rewind {STORED} --to {}", first_reply["seq"])).ok();
    browser.wait_for("!document.getElementById('news').hidden");
    browser.click("#reload");
    assert_eq!(browser.text("#totals dd"), "1");
    browser.click("header a");
    assert_eq!(browser.text("h1"), "Sessions");
}
