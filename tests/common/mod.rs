//! What all the test programs share.

use std::io::Write;

/// Says what a test left out.
#[expect(clippy::explicit_write, reason = "the harness hides what a passing test prints with `eprintln!`")]
pub fn left_out(what: &str) {
    writeln!(std::io::stderr(), "left out: {what}").unwrap();
}
