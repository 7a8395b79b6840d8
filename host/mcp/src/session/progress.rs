//! Keeps a client waiting while the guard's own tool waits.

use std::convert::Infallible;
use std::time::Duration;

use super::Session;
use crate::wire::json::Object;
use crate::wire::message::{self, Id};

/// Well within five seconds, the shortest time for which a common client waits by default.
const INTERVAL: Duration = Duration::from_secs(2);

impl Session {
    /// Runs `work`, and reports the seconds that it has taken under `token` until it ends or is dropped.
    pub(super) async fn with_progress<T>(&self, token: Option<Id>, work: impl Future<Output = T>) -> T {
        let Some(token) = token else { return work.await };
        tokio::select! {
            biased;
            done = work => done,
            never = self.report_progress(&token) => match never {},
        }
    }

    async fn report_progress(&self, token: &Id) -> Infallible {
        let mut seconds = 0;
        loop {
            tokio::time::sleep(INTERVAL).await;
            seconds += INTERVAL.as_secs();
            let params = Object::default().with("progressToken", token.json()).with("progress", seconds.to_string());
            self.client.post(message::notification("notifications/progress", &params.to_string())).await;
        }
    }
}
