//! The memory that the bodies of all requests under way may take together.
//!
//! A body is charged as its bytes arrive or are decompressed, and not by the length that it claims. So a client that
//! sends nothing holds nothing.

use std::sync::Arc;

use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    error::ProxyError,
    tuning::{BUDGET_WAIT, FIRST_BUFFER_BYTES},
};
use crate::limits::BODY_BYTES;

/// One permit for each byte.
pub(super) struct BodyBudget(Arc<Semaphore>);

impl BodyBudget {
    /// It always has room for the largest body, both compressed and not.
    pub(super) fn new(bytes: usize) -> Self {
        Self(Semaphore::new(bytes.clamp(2 * BODY_BYTES.max, Semaphore::MAX_PERMITS)).into())
    }

    /// An empty body, which is expected to grow to this length.
    pub(super) fn new_body(&self, expected: usize) -> ChargedBody {
        let bytes = Vec::with_capacity(expected.min(FIRST_BUFFER_BYTES));
        ChargedBody { bytes, budget: self.0.clone(), charge: None }
    }
}

/// Bytes that count against the budget until they are dropped.
pub(super) struct ChargedBody {
    bytes: Vec<u8>,
    budget: Arc<Semaphore>,
    charge: Option<OwnedSemaphorePermit>,
}

impl ChargedBody {
    /// Adds bytes once the budget has room for them.
    pub(super) async fn push(&mut self, more: &[u8]) -> Result<(), ProxyError> {
        BODY_BYTES.check(self.bytes.len() + more.len())?;
        let room = self.budget.clone().acquire_many_owned(more.len() as u32);
        let Ok(Ok(room)) = timeout(BUDGET_WAIT, room).await else {
            metrics::counter!("foldlog_proxy_busy_total").increment(1);
            return Err(ProxyError::Busy);
        };
        match &mut self.charge {
            Some(charge) => charge.merge(room),
            None => self.charge = Some(room),
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// The charge lasts until the last clone is dropped.
    pub(super) fn finish(mut self) -> Bytes {
        self.bytes.shrink_to_fit();
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for ChargedBody {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
