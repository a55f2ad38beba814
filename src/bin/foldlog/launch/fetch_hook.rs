//! A script that pi and opencode load, and that sends their requests to the proxy.
//!
//! Both know dozens of providers, and choose a dialect by a provider's URL. So their configuration is not touched.
//! The script takes each request once the agent has addressed it, and passes that address on to the proxy.

use std::{env, path::PathBuf};

use anyhow::Result;
use serde_json::json;

use super::plan::Plan;

/// Writes the script, and gives its path.
pub fn write(plan: &mut Plan) -> Result<PathBuf> {
    let proxy = json!({ "url": plan.mounts.add_any_origin()?, "takesOrigin": !plan.mounts.has_upstream() });
    let script = include_str!("fetch_hook.js").replace(r#"JSON.parse("{}")"#, &proxy.to_string());
    plan.write_file(&env::temp_dir(), ".js", &script)
}
