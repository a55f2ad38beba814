//! From a base URL to the URL of a request.

use reqwest::Url;

use crate::{model::Route, provider::ConfigError, wire::form};

pub(super) fn base(base_url: &str) -> Result<Url, ConfigError> {
    let url = Url::parse(base_url.trim()).map_err(|error| ConfigError::Url(error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(ConfigError::Url("it must start with http:// or https://".into()));
    }
    Ok(url)
}

/// The path of a base URL, with no slash at its end.
pub(super) fn path(base: &Url) -> &str {
    base.path().trim_end_matches('/')
}

/// Where a request by this route is posted. The query of `base` is kept.
pub(super) fn url(base: &Url, route: &Route, stream: bool) -> Url {
    let endpoint = form(route.api).endpoint(path(base), &route.model, stream);
    let mut url = base.clone();
    url.set_path(&endpoint.path);
    if let Some((name, value)) = endpoint.query
        && base.query_pairs().all(|(given, _)| given != name)
    {
        url.query_pairs_mut().append_pair(name, value);
    }
    url
}
