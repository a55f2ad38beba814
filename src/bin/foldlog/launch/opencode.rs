//! opencode loads the [fetch hook](super::fetch_hook) as a plugin.

use anyhow::{Context, Result};
use foldlog::proxy::Url;
use serde_json::{Map, Value};

use super::{
    NetworkRules, fetch_hook,
    plan::{Plan, leave_alone},
};

pub const HOUSEKEEPING: &str = "agent attach auth completion db debug export import mcp models plug plugin providers \
    session stats uninstall upgrade";

/// Configuration that opencode adds to that of its files. Lists of plugins are joined.
const INLINE_CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const NETWORK: NetworkRules = NetworkRules { http_proxy_serves_https: false, ..NetworkRules::NODE };

pub fn point(plan: &mut Plan) -> Result<()> {
    if plan.arguments.has(&["--pure"]) || plan.is_on("OPENCODE_PURE")? {
        leave_alone!("with --pure it loads no plugin, and foldlog needs one");
    }
    if plan.arguments.has(&["--attach"]) {
        leave_alone!("this session runs in a server that is not part of this command");
    }
    NETWORK.apply(plan)?;
    let inline = plan.variable(INLINE_CONFIG)?.unwrap_or("{}".into());
    let Ok(mut config) = json5::from_str::<Map<String, Value>>(&inline) else {
        leave_alone!("{INLINE_CONFIG} is not a JSON object");
    };
    let hook =
        Url::from_file_path(fetch_hook::write(plan)?).ok().context("the folder for temporary files has no URL")?;
    let mut plugins = config.get("plugin").and_then(Value::as_array).cloned().unwrap_or_default();
    plugins.push(hook.as_str().into());
    config.insert("plugin".into(), plugins.into());
    plan.set(INLINE_CONFIG, Value::from(config).to_string(), None);
    Ok(())
}
