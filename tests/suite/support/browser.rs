//! Chromium, driven through WebDriver, and plain HTTP requests.

use std::{
    process::Command,
    thread,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{Sandbox, Skip, background::Background, need};

/// Sends a request, and gives the status and the body. With a `body` it is a `POST`.
pub fn request(url: &str, headers: &[(&str, &str)], body: Option<&str>) -> (u16, Vec<u8>) {
    send(if body.is_some() { "POST" } else { "GET" }, url, headers, body.unwrap_or("")).unwrap()
}

fn send(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> Result<(u16, Vec<u8>), ureq::Error> {
    let agent =
        ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let request = ureq::http::Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let mut response = agent.run(request.body(body)?)?;
    Ok((response.status().as_u16(), response.body_mut().read_to_vec()?))
}

/// Waits until `look` gives something.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "this did not happen: {what}"),
        }
        thread::sleep(Duration::from_millis(100));
    }
}

/// A browser in which `other.test` is loopback, and no other name exists.
pub struct Browser {
    session: String,
    _driver: Background,
}

impl Browser {
    pub fn start(sandbox: &Sandbox) -> Result<Self, Skip> {
        let mut driver =
            sandbox.prepare(Command::new(need::program_for("chromedriver", "browser")?));
        let mut driver = Background::start(driver.arg("--port=0").env("HOME", sandbox.path("")));
        let started = driver.until("started successfully on port");
        let port = started.trim_end_matches('.').rsplit(' ').next().unwrap();
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--window-size=1200,900",
            "--host-resolver-rules=MAP other.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        ];
        let mut browser =
            Self { session: format!("http://127.0.0.1:{port}/session"), _driver: driver };
        let options =
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let id = browser.post("", options)["sessionId"].as_str().unwrap().to_owned();
        browser.session += &format!("/{id}");
        Ok(browser)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, reply) =
            request(&format!("{}{path}", self.session), &[], Some(&body.to_string()));
        let mut reply: Value = serde_json::from_slice(&reply).unwrap();
        assert_eq!(status, 200, "{path}: {}", reply["value"]["message"]);
        reply["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    /// The value of a JavaScript expression, in which `$` finds an element.
    pub fn value(&self, expression: &str) -> Value {
        let script = format!("const $ = it => document.querySelector(it); return {expression}");
        self.post("/execute/sync", json!({"script": script, "args": []}))
    }

    #[track_caller]
    pub fn until(&self, expression: &str) {
        eventually(expression, || (self.value(expression) == true).then_some(()));
    }

    /// Clicks with the mouse, at some fractions of an element's width and height.
    pub fn click(&self, selector: &str, [x, y]: [f64; 2]) {
        let place = format!(
            "$('{selector}').scrollIntoView({{block: 'nearest'}}), \
             (it => [it.left + {x} * it.width, it.top + {y} * it.height].map(Math.round))\
             ($('{selector}').getBoundingClientRect())"
        );
        let place = self.value(&place);
        let actions = json!([
            {"type": "pointerMove", "x": place[0], "y": place[1]},
            {"type": "pointerDown", "button": 0},
            {"type": "pointerUp", "button": 0},
        ]);
        self.post(
            "/actions",
            json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}),
        );
    }

    /// What the window shows, as a PNG file.
    pub fn screenshot(&self) -> Vec<u8> {
        let reply: Value =
            serde_json::from_slice(&request(&format!("{}/screenshot", self.session), &[], None).1)
                .unwrap();
        STANDARD.decode(reply["value"].as_str().unwrap()).unwrap()
    }

    /// Types into a field.
    pub fn write(&self, selector: &str, text: &str) {
        let field = self.value(&format!("$('{selector}')"));
        let id = field.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/value"), json!({ "text": text }));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        _ = send("DELETE", &self.session, &[], "");
    }
}
