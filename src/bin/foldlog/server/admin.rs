//! Health and metrics.

use std::{net::IpAddr, time::Duration};

use anyhow::Result;
use axum::{
    Router,
    http::{HeaderMap, StatusCode, header, uri::Authority},
    routing::get,
};
use metrics_exporter_prometheus::PrometheusBuilder;

use crate::token::{self, Token};

/// How often the recorder drops what its histograms no longer need.
const UPKEEP_EVERY: Duration = Duration::from_secs(60);
const TOKEN_VARIABLE: &str = "FOLDLOG_METRICS_TOKEN";

/// The routes of a proxy that listens on `address`. They are under `/foldlog/`, so that they hide no `/health` of the
/// upstream's.
pub fn routes(address: IpAddr) -> Result<Router> {
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let upkept = recorder.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_EVERY).await;
            upkept.run_upkeep();
        }
    });
    let token = Token::in_variable(TOKEN_VARIABLE);
    let metrics = async move |headers: HeaderMap| {
        if may_read(&headers, address, token.as_ref()) {
            (StatusCode::OK, recorder.render())
        } else {
            (StatusCode::FORBIDDEN, format!("this needs the bearer token in {TOKEN_VARIABLE}\n"))
        }
    };
    Ok(Router::new().route("/foldlog/health", get("ok\n")).route("/foldlog/metrics", get(metrics)))
}

/// With no token set, only a program on this machine may. A web page gives itself away by its origin, or by
/// its own host name if it has pointed that at loopback.
fn may_read(headers: &HeaderMap, address: IpAddr, token: Option<&Token>) -> bool {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if let Some(token) = token {
        return token::bearer(headers).is_some_and(|sent| token.is(sent));
    }
    let is_local = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    address.is_loopback()
        && !headers.contains_key(header::ORIGIN)
        && text(header::HOST).parse().is_ok_and(|authority: Authority| is_local(authority.host()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_need_a_token_off_loopback_and_are_kept_from_web_pages() {
        for (address, token, sent, allowed) in [
            ("127.0.0.1", None, "host=localhost:1", true),
            ("::1", None, "host=[::1]:1", true),
            ("127.0.0.1", None, "host=page.test:1", false),
            ("127.0.0.1", None, "host=localhost:1,origin=http://page.test", false),
            ("0.0.0.0", None, "host=localhost:1", false),
            ("0.0.0.0", Some("t"), "authorization=Bearer t", true),
            ("0.0.0.0", Some("t"), "authorization=Bearer u", false),
            ("127.0.0.1", Some("t"), "host=localhost:1", false),
        ] {
            let pairs = sent.split(',').filter_map(|pair| pair.split_once('='));
            let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
            assert_eq!(
                may_read(&headers, address.parse().unwrap(), token.and_then(Token::given).as_ref()),
                allowed,
                "{address} {sent}"
            );
        }
    }
}
