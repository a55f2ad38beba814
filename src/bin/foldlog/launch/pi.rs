//! pi loads the [fetch hook](super::fetch_hook) as an extension.

use anyhow::Result;

use super::{
    NetworkRules,
    config::{folder, json_file},
    fetch_hook,
    plan::Plan,
    variables::Layer,
};

pub const HOUSEKEEPING: &str = "auth config install list mcp remove uninstall update";

pub fn point(plan: &mut Plan) -> Result<()> {
    let settings = folder("PI_CODING_AGENT_DIR", ".pi/agent").join("settings.json");
    if let Some(proxy) = json_file(&settings)["httpProxy"].as_str() {
        let values = ["HTTP_PROXY", "HTTPS_PROXY"].map(|name| (name.into(), proxy.trim().into()));
        plan.variables.add_below(Layer::of_file(&settings, values.into(), None));
    }
    NetworkRules::NODE.apply(plan)?;
    let hook = fetch_hook::write(plan)?;
    plan.arguments.splice(0..0, "--extension", hook);
    Ok(())
}
