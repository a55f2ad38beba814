//! The clouds that take Anthropic's form with the model and the method in the path.
//!
//! Foundry and Bedrock's Messages endpoint need no entry, since their paths end as Anthropic's own does.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::{Map, Value};

/// The field by which every request to such a cloud shows that it is in Anthropic's form.
pub(super) const VERSION_FIELD: &str = "anthropic_version";
/// Vertex counts tokens at a path that has this in the model's place.
pub(super) const COUNTER: &str = "count-tokens";
/// What is escaped in a model's name. An ARN's slash is, or it would end the segment.
const NOT_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':').remove(b'@');

struct Cloud {
    /// The part of the path that the model's name follows, after a slash.
    models: &'static str,
    /// What follows the name in a request for a whole reply.
    whole: &'static str,
    /// What follows the name in a request for a stream.
    streamed: &'static str,
    version: &'static str,
    /// The fields that Anthropic takes and the cloud refuses.
    refused_fields: &'static [&'static str],
}

const CLOUDS: [Cloud; 2] = [
    // Vertex.
    Cloud {
        models: "/publishers/anthropic/models",
        whole: ":rawPredict",
        streamed: ":streamRawPredict",
        version: "vertex-2023-10-16",
        refused_fields: &["model"],
    },
    // Bedrock's InvokeModel.
    Cloud {
        models: "/model",
        whole: "/invoke",
        streamed: "/invoke-with-response-stream",
        version: "bedrock-2023-05-31",
        refused_fields: &["model", "stream"],
    },
];

/// A path of one of the clouds, taken apart.
pub(super) struct CloudPath<'a> {
    cloud: &'static Cloud,
    /// All up to the slash before the model's name.
    models: &'a str,
    /// `None` for a base URL that stops before the name.
    pub(super) model: Option<String>,
}

impl<'a> CloudPath<'a> {
    pub(super) fn parse(path: &'a str) -> Option<Self> {
        CLOUDS.iter().find_map(|cloud| {
            if path.ends_with(cloud.models) {
                return Some(Self { cloud, models: path, model: None });
            }
            let named = path.strip_suffix(cloud.whole).or(path.strip_suffix(cloud.streamed))?;
            let (models, model) = named.rsplit_once('/').filter(|(models, _)| models.ends_with(cloud.models))?;
            Some(Self { cloud, models, model: Some(percent_decode_str(model).decode_utf8_lossy().into()) })
        })
    }

    /// The path at which the same cloud serves `model`.
    pub(super) fn to(&self, model: &str, stream: bool) -> String {
        let method = if stream { self.cloud.streamed } else { self.cloud.whole };
        format!("{}/{}{method}", self.models, utf8_percent_encode(model, NOT_IN_NAME))
    }

    /// How a body differs from one for Anthropic. A null removes a field.
    pub(super) fn fields(&self) -> Map<String, Value> {
        let removed = self.cloud.refused_fields.iter().map(|name| ((*name).into(), Value::Null));
        removed.chain([(VERSION_FIELD.into(), self.cloud.version.into())]).collect()
    }
}
