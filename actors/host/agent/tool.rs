//! A host's tool, with the code that runs it.

use std::{fmt, panic::AssertUnwindSafe, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    model::{Api, ToolCall},
    wire::function_definition,
};

type ToolFunction = dyn Fn(&str) -> BoxFuture<'static, Result<String, String>> + Send + Sync;

/// A function that an [`Agent`](super::Agent)'s model may call.
#[derive(Clone)]
pub struct Tool {
    pub(super) name: String,
    description: String,
    schema: Value,
    work: Arc<ToolFunction>,
}

impl Tool {
    /// A tool whose arguments have this JSON Schema, and are read into an `A`. Whatever goes wrong, also arguments
    /// that cannot be read or a panic, is told to the model as an error result.
    ///
    /// Its future is dropped when the run is stopped.
    pub fn new<A, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        schema: Value,
        run: impl Fn(A) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned,
        F: Future<Output = Result<String, Box<dyn std::error::Error + Send + Sync>>> + Send + 'static,
    {
        let work = move |arguments: &str| {
            // A model that has no arguments to give may write none.
            let arguments = serde_json::from_str(if arguments.trim().is_empty() { "{}" } else { arguments });
            let running = arguments.map(&run).map_err(|error| format!("Wrong arguments: {error}."));
            async move { running?.await.map_err(|error| error.to_string()) }.boxed()
        };
        Self { name: name.into(), description: description.into(), schema, work: Arc::new(work) }
    }

    pub(super) fn definition(&self, api: Api) -> String {
        function_definition(api, &self.name, &self.description, &self.schema).get().into()
    }

    /// The text of its result, or of its error.
    pub(super) async fn run(&self, call: &ToolCall) -> Result<String, String> {
        let work = AssertUnwindSafe(async { (self.work)(&call.arguments).await });
        work.catch_unwind().await.unwrap_or_else(|_| Err("The tool crashed. It may have partly run.".into()))
    }
}

impl fmt::Debug for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Tool({})", self.name)
    }
}
