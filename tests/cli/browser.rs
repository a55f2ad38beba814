//! The page, in headless Chromium. These tests run if `FOLDLOG_BROWSER` is 1, with `chromedriver` on the path.

use std::{
    env,
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
};

use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::*;

const MARKUP: &str = r#""'></pre></title></style><b id=marked>bold</b><script>document.title=1</script>"#;
/// WebDriver's code for the Enter key.
const ENTER: &str = "\u{e007}";

#[test]
fn choosing_an_edit_shows_its_details() {
    let Some(browser) = Browser::start() else { return };
    let folder = Folder::with_store();
    let seen = folder.run(&format!("inspect {STORED} --json --html page.html")).json();
    browser.open(&folder);
    assert_eq!(browser.count("nav a.compaction"), seen["meter"]["compactions"]);
    assert!(!browser.text().contains("Why it ran"));

    browser.act(".marks a.compaction", "click", json!({}));
    let (text, first) = (browser.text(), &seen["compactions"][0]);
    let title = format!("Compaction before step {}", first["step"]);
    let summary = first["summary"]["text"].as_str().unwrap();
    for part in [&title, "Why it ran", "What it cost", "What took its place", "What left", summary] {
        assert!(text.contains(part), "no {part:?} in {text}");
    }

    browser.act("nav a.masking", "value", json!({ "text": ENTER }));
    let text = browser.text();
    assert!(text.contains("Masking before step") && !text.contains(&title), "{text}");

    let narrow = json!({ "width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": false });
    browser.post("goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": narrow }));
    assert!(number(&browser.eval("document.documentElement.scrollWidth")) <= 360);
}

#[test]
fn markup_stays_text() {
    let Some(browser) = Browser::start() else { return };
    let mut messages = Vec::new();
    for turn in 0..12 {
        let (id, long) = (turn.to_string(), MARKUP.repeat(8));
        let tool = format!("tool{MARKUP}");
        messages.extend([said("user", &long), call(&id, &tool), result(&id, &long), said("assistant", &long)]);
    }
    let folder = Folder::new();
    folder.write("chat.json", json!({ "model": MARKUP, "messages": messages }).to_string());
    let report = folder.run_with("replay chat.json --window 3000 --html page.html --json --session", &[MARKUP]).json();
    assert!(number(&report["compactions"]) > 0, "{report}");

    browser.open(&folder);
    assert_eq!(browser.count("#marked, script"), 0);
    let text = |selector| browser.eval(&format!("document.querySelector('{selector}').textContent"));
    assert_eq!(text("h1"), MARKUP);
    assert_eq!(text("title"), format!("{MARKUP} · foldlog"));
    assert_eq!(text(".who code"), format!("tool{MARKUP}"));
    assert_eq!(text(".part .model:last-child pre"), MARKUP.repeat(8));
}

struct Browser {
    driver: Child,
    /// Kept open, so that the driver can go on writing.
    _output: Lines<BufReader<ChildStdout>>,
    /// The session's address, once there is one.
    url: String,
    client: reqwest::Client,
    runtime: Runtime,
}

impl Browser {
    fn start() -> Option<Self> {
        if !env::var("FOLDLOG_BROWSER").is_ok_and(|value| value == "1") {
            left_out("the page in a browser, because FOLDLOG_BROWSER is not 1");
            return None;
        }
        #[allow(deprecated, reason = "reqwest wants a provider even for plain HTTP")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut driver =
            Command::new("chromedriver").arg("--port=0").stdout(Stdio::piped()).spawn().expect("chromedriver");
        let mut output = BufReader::new(driver.stdout.take().unwrap()).lines();
        let port = output.find_map(|line| Some(line.unwrap().split_once("successfully on port ")?.1.replace('.', "")));
        let url = format!("http://127.0.0.1:{}", port.expect("the driver's port"));
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let mut browser = Self { driver, _output: output, url, client, runtime: Runtime::new().unwrap() };

        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--window-size=1280,900",
        ];
        // Chromium does not start as root with its sandbox on.
        let is_root = Command::new("id").arg("-u").output().is_ok_and(|id| id.stdout == b"0\n");
        args.extend(is_root.then_some("--no-sandbox"));
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "ALL" } });
        let session = browser.post("session", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        Some(browser)
    }

    /// Loads `page.html`, which must log nothing and fetch nothing.
    fn open(&self, folder: &Folder) {
        self.post("url", json!({ "url": Url::from_file_path(folder.path("page.html")).unwrap().as_str() }));
        assert_eq!(self.post("se/log", json!({ "type": "browser" })), json!([]));
        assert_eq!(self.eval("performance.getEntriesByType('resource').length"), 0);
    }

    /// The text that is shown, before any change of case by the style sheet.
    fn text(&self) -> String {
        let shown = "[...document.querySelectorAll('h2, h3, pre')].filter(part => part.checkVisibility())";
        self.eval(&format!("{shown}.map(part => part.textContent).join('\\n')")).as_str().unwrap().into()
    }

    fn count(&self, selector: &str) -> Value {
        self.eval(&format!("document.querySelectorAll('{selector}').length"))
    }

    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{element}/{action}"), body);
    }

    fn eval(&self, expression: &str) -> Value {
        self.post("execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let text = self.request(Method::POST, &format!("{}/{path}", self.url), body.to_string()).unwrap();
        let value = parse(&text)["value"].take();
        assert!(value.get("error").is_none(), "{path}: {value}");
        value
    }

    fn request(&self, method: Method, url: &str, body: String) -> reqwest::Result<String> {
        self.runtime.block_on(async { self.client.request(method, url).body(body).send().await?.text().await })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.request(Method::DELETE, &self.url, String::new());
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
