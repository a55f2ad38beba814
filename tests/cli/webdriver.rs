//! Headless Chromium. It runs if `FOLDLOG_BROWSER` is 1, with `chromedriver` on the path.

use std::{
    env,
    io::{BufRead, BufReader, Lines},
    process::{Child, ChildStdout, Command, Stdio},
};

use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::*;

// WebDriver's codes for keys.
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const END: &str = "\u{e010}";
pub const LEFT: &str = "\u{e012}";
pub const DOWN: &str = "\u{e015}";

pub struct Browser {
    driver: Child,
    /// Kept open, so that the driver can go on writing.
    _output: Lines<BufReader<ChildStdout>>,
    /// The session's address, once there is one.
    url: String,
    client: reqwest::Client,
    runtime: Runtime,
}

impl Browser {
    pub fn start() -> Option<Self> {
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

    /// Loads `page.html` at a fragment such as `step=3`.
    pub fn open(&self, folder: &Folder, fragment: &str) {
        self.visit(&format!("{}#{fragment}", Url::from_file_path(folder.path("page.html")).unwrap()));
        assert_eq!(self.eval("performance.getEntriesByType('resource').length"), 0);
    }

    pub fn visit(&self, url: &str) {
        self.post("url", json!({ "url": url }));
        self.settle();
    }

    /// The text that is shown in the first match.
    pub fn text(&self, selector: &str) -> String {
        let found = self.eval(&format!("document.querySelector({selector:?})?.innerText"));
        found.as_str().unwrap_or_else(|| panic!("no {selector}")).into()
    }

    /// The text of each match, shown or not.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let found = self.eval(&format!("[...document.querySelectorAll({selector:?})].map(one => one.textContent)"));
        serde_json::from_value(found).unwrap()
    }

    /// Clicks the middle of the first match. It fails if something else lies over it.
    pub fn click(&self, selector: &str) {
        let found = self.post("element", json!({ "using": "css selector", "value": selector }));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{element}/click"), json!({}));
        self.settle();
    }

    /// Presses each key in turn, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>() });
        self.post("actions", json!({ "actions": [keyboard] }));
        self.settle();
    }

    pub fn resize(&self, width: u32) {
        let screen = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.post("goog/cdp/execute", json!({ "cmd": "Emulation.setDeviceMetricsOverride", "params": screen }));
        self.settle();
    }

    /// Returns once the expression is true. The driver gives up after its limit for a script.
    pub fn wait_for(&self, condition: &str) {
        self.eval(&format!(
            "new Promise(function poll(done) {{ ({condition}) ? done() : setTimeout(poll, 20, done) }})"
        ));
    }

    /// Lets the page handle its events, and checks that it has logged no error.
    fn settle(&self) {
        self.eval("new Promise(done => requestAnimationFrame(() => setTimeout(done)))");
        assert_eq!(self.post("se/log", json!({ "type": "browser" })), json!([]));
    }

    pub fn eval(&self, expression: &str) -> Value {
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
