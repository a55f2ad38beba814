//! Tenants are kept apart: their text, their settings, their rate limits and their outages.

use std::time::Duration;

use foldlog::{Api, Error, Preset, ProviderError, Settings, Tenant, store};
use futures_util::future::join_all;
use tokio::time::Instant;

use crate::rig::{Model, Rig, Setup, until};

/// A session of this tenant whose next step is blocked on a summary.
async fn blocked(rig: &Rig, tenant: &str, id: &str) -> Rig {
    rig.runtime.tenant_session(tenant, id).await.unwrap();
    let mut session = rig.neighbour(id).await;
    session.load(18, 540).await;
    session
}

/// How many seconds a step took, and whether the digest stood in.
async fn step(rig: &mut Rig) -> (u64, bool) {
    let turn = rig.turn("Go on.").await;
    let start = Instant::now();
    let sent = rig.step(&turn).await;
    (start.elapsed().as_secs(), sent.contains("digest built by code"))
}

#[tokio::test(start_paused = true)]
async fn a_tenants_text_goes_only_to_its_own_summarizer() {
    let mut rig = Rig::new().await;
    let mut own = Model::new(10_000);
    own.profile.provider = "another-provider".into();
    rig.runtime.set_tenant("acme", Tenant::new().summarizer(own.clone())).unwrap();
    rig.runtime.set_tenant("bare", Tenant::new()).unwrap();

    assert_eq!(step(&mut blocked(&rig, "acme", "a").await).await, (0, false));
    assert_eq!(own.last_call().tenant.as_deref(), Some("acme"));
    for tenant in ["bare", "never-set"] {
        assert_eq!(step(&mut blocked(&rig, tenant, tenant).await).await, (0, true));
    }
    rig.runtime.remove_tenant("acme");
    assert_eq!(step(&mut blocked(&rig, "acme", "b").await).await, (0, true));

    // The tenant is in the log, so a session that is opened by its id alone keeps it.
    rig.reopen().await;
    let mut again = rig.neighbour("a").await;
    again.load(18, 540).await;
    assert_eq!(step(&mut again).await, (0, true));
    assert_eq!(store::load(&*rig.setup.store, again.session.id()).await.unwrap().tenant(), Some("acme"));
    assert_eq!((own.calls(), rig.model.calls()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_session_belongs_to_one_tenant() {
    let rig = Rig::new().await;
    rig.runtime.tenant_session("acme", "a").await.unwrap();
    assert!(rig.runtime.tenant_session("acme", "a").await.is_ok());
    assert_eq!(rig.runtime.tenant_session("other", "a").await.err(), Some(Error::WrongTenant));
    assert_eq!(rig.runtime.tenant_session("acme", rig.session.id()).await.err(), Some(Error::WrongTenant));

    rig.session.set_tenant("acme").await.unwrap();
    assert_eq!(rig.session.set_tenant("other").await, Err(Error::WrongTenant));
    assert_eq!(rig.runtime.set_tenant("", Tenant::new()), Err(Error::InvalidId));
}

#[tokio::test(start_paused = true)]
async fn a_tenants_settings_apply_at_once_and_end_with_it() {
    let rig = Rig::new().await;
    rig.runtime.tenant_session("acme", "a").await.unwrap();
    let session = rig.neighbour("a").await.session.clone();
    let mut settings = Settings::preset(Preset::Reference);
    settings.threshold_ratio = 0.5;
    rig.runtime.set_tenant("acme", Tenant::new().settings(settings)).unwrap();
    assert_eq!(session.status().await.unwrap().threshold, Some(5000));
    assert_eq!(rig.session.status().await.unwrap().threshold, Some(8000));
    rig.runtime.remove_tenant("acme");
    assert_eq!(session.status().await.unwrap().threshold, Some(8000));
}

#[tokio::test(start_paused = true)]
async fn one_tenants_rate_limit_or_outage_adds_no_wait_to_another() {
    for (status, shares) in [(429, false), (429, true), (503, false), (503, true)] {
        let rig = Rig::new().await;
        let mut refusal = ProviderError::classify(status, "Try again later.");
        refusal.retry_after = (status == 429).then_some(Duration::from_secs(30));
        rig.model.writes(move |call| match call.tenant.as_deref() {
            Some("troubled") => Err(refusal.clone().into()),
            _ => Model::echo(call),
        });
        for name in ["troubled", "fine"] {
            let tenant =
                if shares { Tenant::new().share_summarizers() } else { Tenant::new().summarizer(rig.model.clone()) };
            rig.runtime.set_tenant(name, tenant).unwrap();
        }
        let mut troubled =
            join_all((0..8).map(async |index| blocked(&rig, "troubled", &format!("t{index}")).await)).await;
        let mut fine = blocked(&rig, "fine", "f").await;
        let later = async {
            rig.model.called(6).await;
            step(&mut fine).await
        };
        let all = join_all(troubled.iter_mut().map(step));
        let (troubled, fine) = tokio::join!(all, later);
        assert_eq!(fine, (0, false));
        assert!(troubled.iter().all(|(_, digest)| *digest));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_whose_calls_hang_leaves_half_of_a_shared_summarizer_free() {
    let mut setup = Setup::new(Api::OpenAi);
    setup.model.profile.concurrency = 4;
    let rig = setup.start().await;
    for name in ["busy", "quiet"] {
        rig.runtime.set_tenant(name, Tenant::new().share_summarizers()).unwrap();
    }
    rig.model.script().delay = Duration::from_secs(10);
    let mut busy = join_all((0..10).map(async |index| blocked(&rig, "busy", &format!("b{index}")).await)).await;
    let mut quiet = blocked(&rig, "quiet", "q").await;
    let later = async {
        until(async || rig.runtime.stats().queued_summaries == 8).await;
        step(&mut quiet).await
    };
    assert_eq!(tokio::join!(join_all(busy.iter_mut().map(step)), later).1, (10, false));
}

#[tokio::test(start_paused = true)]
async fn a_removed_tenant_leaves_no_actor_behind() {
    let rig = Rig::new().await;
    rig.runtime.set_tenant("acme", Tenant::new().summarizer(Model::new(10_000))).unwrap();
    let mut session = blocked(&rig, "acme", "a").await;
    let actors = || rig.runtime.actor().get_children().len();
    let before = actors();
    step(&mut session).await;
    assert_eq!(actors(), before + 1);
    rig.runtime.remove_tenant("acme");
    until(async || actors() == before).await;
    assert_eq!(rig.runtime.stats().restarts, 0);
}
