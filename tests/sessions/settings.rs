//! Settings, from files and for one model.

use foldlog::{Api, Error, Runtime, Settings, settings::SettingsError};

use crate::rig::{Setup, route};

const TOML: &str = "thresholdRatio = 0.7\n\nsafePointRatio = false\n[pruner]\nheadChars = 100\n[[modelPolicies]]\nprovider = \"fake\"\nmodel = \"model\"\nthresholdRatio = 0.3\nmaxTokens = 400\n";
const YAML: &str = "thresholdRatio: 0.7\n\nsafePointRatio: false\npruner:\n  headChars: 100\nmodelPolicies:\n  - provider: fake\n    model: model\n    thresholdRatio: 0.3\n    maxTokens: 400\n";
const JSON: &str = r#"{"thresholdRatio": 0.7, "safePointRatio": false, "pruner": {"headChars": 100},
    "modelPolicies": [{"provider": "fake", "model": "model", "thresholdRatio": 0.3, "maxTokens": 400}]}"#;

#[test]
fn the_three_formats_agree_however_the_file_was_saved() {
    let (folder, expected) = (tempfile::tempdir().unwrap(), Settings::from_json(JSON).unwrap());
    assert_eq!(
        (expected.threshold_ratio, expected.safe_point_ratio, expected.pruner.unwrap().tail_chars),
        (0.7, None, 1024)
    );
    for (name, text) in [("a.toml", TOML), ("a.yaml", YAML), ("a.YML", YAML), ("a.json", JSON)] {
        for text in [text.to_owned(), format!("\u{feff}\r\n{}\r\n", text.replace('\n', "\r\n"))] {
            std::fs::write(folder.path().join(name), text).unwrap();
            assert_eq!(Settings::from_file(folder.path().join(name)).as_ref(), Ok(&expected), "{name}");
        }
    }
}

#[test]
fn a_bad_setting_is_refused_with_its_key_and_the_reason() {
    let cases = [
        ("thresholdRatio: 1.5", "thresholdRatio", "at most 1"),
        ("thresholdRatio: high", "thresholdRatio", "invalid type"),
        ("treshold: 0.5", "treshold", "unknown field"),
        ("maxTokens: -1", "maxTokens", "invalid value"),
        ("{ retainRatio: 0.1, retainTokens: 5 }", "retainTokens", "retainRatio"),
        ("modelPolicies: [{ provider: a, model: b, retainRatio: 0.9 }]", "modelPolicies[0].retainRatio", "below"),
        ("{ preset: reference, thresholdRatio: 0.15 }", "thresholdRatio", "set retainRatio"),
        ("expireAfterDays: 0", "expireAfterDays", "at least 1"),
        ("summarizationModel: small", "summarizationModel", "summarizationProvider"),
    ];
    for (text, expected, cause) in cases {
        let Err(SettingsError::Invalid { key, reason, .. }) = Settings::from_yaml(text) else {
            panic!("{text} was not refused")
        };
        assert!(key == expected && reason.contains(cause), "{text}: {key}: {reason}");
    }
    assert!(matches!(Settings::from_toml("auto = "), Err(SettingsError::Unreadable(_))));
}

#[tokio::test(start_paused = true)]
async fn a_threshold_below_the_references_tail_works_under_the_default_preset() {
    let low = Settings::from_toml("thresholdRatio = 0.15").unwrap();
    let mut rig = Setup::sized(Api::OpenAi, 100_000).with(|settings| *settings = low).start().await;
    rig.load(20, 1000).await;
    rig.chat("Go on.", "Done.").await;
    assert!(rig.compactions().await == 1 && rig.tokens().await < 15_000);
}

#[tokio::test]
async fn settings_made_in_code_are_checked_at_the_start() {
    let mut settings = Settings::default();
    settings.threshold_ratio = f64::NAN;
    assert!(matches!(Runtime::builder().settings(settings).start().await, Err(Error::Settings(_))));
}

#[tokio::test(start_paused = true)]
async fn a_model_policy_applies_to_its_route_alone() {
    for (model, threshold, calls) in [("model", 3000, 1), ("other", 7000, 0)] {
        let mut route = route(Api::OpenAi, 10_000);
        route.model = model.into();
        let setup = Setup::new(Api::OpenAi).with(|settings| *settings = Settings::from_toml(TOML).unwrap());
        let mut rig = setup.header(|header| header.with_route(route)).start().await;
        rig.load(8, 500).await;
        rig.chat("Go on.", "Done.").await;
        assert_eq!((rig.session.status().await.unwrap().threshold, rig.model.calls()), (Some(threshold), calls));
        assert!(rig.model.script().calls.iter().all(|call| call.request.max_output() == Some(400)));
    }
}

#[tokio::test]
async fn a_summarization_provider_that_no_summarizer_serves_is_refused() {
    let mut settings = Settings::default();
    (settings.summarization_provider, settings.summarization_model) = (Some("typo".into()), Some("small".into()));
    let started = foldlog::Runtime::builder().settings(settings).summarizer(crate::rig::Model::new(8000)).start().await;
    let error = started.unwrap_err().to_string();
    assert!(error.contains("summarizationProvider") && error.contains("fake"), "{error}");
}
