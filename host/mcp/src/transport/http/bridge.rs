//! A client on stdio, and a server at a URL.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::{Remote, carry};
use crate::session::Carriage;
use crate::transport::stdio;
use crate::{Pipes, Proxy};

/// The official clients kill a server two seconds after they have asked it to end.
const GRACE_AFTER_SIGNAL: Duration = Duration::from_millis(1600);
const GRACE_TO_RECORD: Duration = Duration::from_millis(300);

/// Relays between the server and this process's stdin and stdout, until the client ends or a signal comes.
pub async fn serve_remote(proxy: Arc<Proxy>, remote: Arc<Remote>) -> Result<()> {
    let signal = stdio::stop_signal()?;
    let (stop, stopped) = oneshot::channel::<()>();
    let mut session = pin!(relay_to_remote(proxy.clone(), stdio::own_pipes(), remote, async { drop(stopped.await) }));
    tokio::select! {
        () = &mut session => {}
        () = signal => {
            proxy.stop();
            let drain = proxy.options.drain_or(GRACE_AFTER_SIGNAL);
            proxy.give_up_after(drain + GRACE_TO_RECORD);
            drop(stop);
            tracing::info!("stopping on a signal");
            let _ = timeout(drain, session).await;
        }
    }
    Ok(())
}

/// A server that is down or has ended its session may come back, so only the client or `stop` ends this.
pub async fn relay_to_remote(proxy: Arc<Proxy>, client: Pipes, remote: Arc<Remote>, stop: impl Future<Output = ()>) {
    let carriage = Carriage { has_http_server: true, caller: None };
    let attach = |queue, session| (async {}, carry(remote.clone(), queue, session));
    stdio::relay_client(proxy, client, carriage, attach, stop).await;
    if let Some(sign_in) = &remote.sign_in {
        let _ = timeout(GRACE_AFTER_SIGNAL, sign_in.finish_refreshing()).await;
    }
}
