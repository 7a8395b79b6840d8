//! The memory that the bodies under way may take, and the reading of one within it.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::reply::Refusal;
use crate::wire::message::PARSE_ERROR;

/// What all of them may take together, unless two of the largest need more.
const BUDGET_BYTES: usize = 128 << 20;
/// What a request is charged besides its body. It bounds their number.
const REQUEST_KIB: u32 = 16;
const BODY_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Budget {
    kibibytes: Arc<Semaphore>,
    max_body_bytes: usize,
}

/// Bytes that count against the budget for as long as `charge` is held.
pub(super) struct Charged {
    pub bytes: Vec<u8>,
    pub charge: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Budget {
    pub fn new(max_body_bytes: usize) -> Self {
        let kibibytes = BUDGET_BYTES.max(max_body_bytes.saturating_mul(2)) >> 10;
        Self { kibibytes: Arc::new(Semaphore::new(kibibytes.min(Semaphore::MAX_PERMITS))), max_body_bytes }
    }

    /// The charge for a request with no body.
    pub fn admit(&self) -> Result<Charged, Refusal> {
        Ok(Charged { bytes: Vec::new(), charge: self.charge(REQUEST_KIB)? })
    }

    pub fn append(&self, to: &mut Charged, piece: &[u8]) -> Result<(), Refusal> {
        let more_kib = ((to.bytes.len() + piece.len()) >> 10) - (to.bytes.len() >> 10);
        to.charge.merge(self.charge(more_kib.try_into().unwrap_or(u32::MAX))?);
        to.bytes.extend_from_slice(piece);
        Ok(())
    }

    pub async fn read(&self, mut body: Incoming) -> Result<Charged, Refusal> {
        let limit = self.max_body_bytes;
        let too_large =
            || Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("it is larger than the limit of {limit} bytes"));
        if body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        let mut read = self.admit()?;
        let reading = async {
            while let Some(frame) = body.frame().await {
                let frame = frame.map_err(|_| Refusal::bad_request(PARSE_ERROR, "its body was cut short"))?;
                let piece = frame.into_data().unwrap_or_default();
                if read.bytes.len() + piece.len() > limit {
                    return Err(too_large());
                }
                self.append(&mut read, &piece)?;
            }
            Ok(())
        };
        let too_slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "its body came too slowly");
        timeout(BODY_PATIENCE, reading).await.map_err(too_slow)??;
        Ok(read)
    }

    fn charge(&self, kib: u32) -> Result<OwnedSemaphorePermit, Refusal> {
        let busy = |_| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too many requests are under way");
        self.kibibytes.clone().try_acquire_many_owned(kib).map_err(busy)
    }
}
