//! A payment service that honours keys, and misbehaves on cue.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use onceguard::{Dispatch, Outcome, Runtime, Silence, Tools};
use serde_json::{Value, json};

use super::sim::Sim;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    RequestLost,
    AnswerLost,
    /// The charge is made and answered after this many seconds.
    Slow(u64),
    /// The charge is made, and the answer is a 502.
    BadGateway,
}

#[derive(Clone)]
pub struct Service {
    sim: Arc<Sim>,
    books: Arc<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    faults: VecDeque<Fault>,
    charges: Vec<Value>,
    requests: usize,
    reads: usize,
}

impl Service {
    pub fn new(sim: &Arc<Sim>) -> Self {
        Self { sim: sim.clone(), books: Arc::default() }
    }

    /// Queues a fault for the next request to charge.
    pub fn cue(&self, fault: Fault) {
        self.books.lock().unwrap().faults.push_back(fault);
    }

    pub fn charges(&self) -> usize {
        self.books.lock().unwrap().charges.len()
    }

    /// Requests to charge, whether or not they arrived.
    pub fn requests(&self) -> usize {
        self.books.lock().unwrap().requests
    }

    pub fn reads(&self) -> usize {
        self.books.lock().unwrap().reads
    }

    fn charge(&self, dispatch: &Dispatch) -> Value {
        let key = super::json(&dispatch.envelope)["headers"]["Idempotency-Key"].clone();
        let charges = &mut self.books.lock().unwrap().charges;
        if let Some(earlier) = charges.iter().find(|charge| !key.is_null() && charge["key"] == key) {
            return earlier.clone();
        }
        let description = &super::json(&dispatch.args)["description"];
        charges.push(json!({"id": format!("ch_{}", charges.len() + 1), "description": description, "key": key}));
        charges.last().unwrap().clone()
    }

    async fn serve(self, dispatch: Dispatch) -> Result<Outcome, Silence> {
        if dispatch.tool == "list_charges" {
            self.books.lock().unwrap().reads += 1;
            return Ok(Outcome::returned(json!({"data": self.books.lock().unwrap().charges}).to_string()));
        }
        self.books.lock().unwrap().requests += 1;
        let fault = self.books.lock().unwrap().faults.pop_front();
        match fault {
            Some(Fault::RequestLost) => return Err(Silence::disconnected()),
            Some(Fault::Slow(seconds)) => self.sim.sleep(Duration::from_secs(seconds)).await,
            _ => {}
        }
        let charge = self.charge(&dispatch);
        match fault {
            Some(Fault::AnswerLost) => Err(Silence::disconnected()),
            Some(Fault::BadGateway) => Ok(Outcome::raised("HttpError", "502 Bad Gateway")),
            _ => Ok(Outcome::returned(charge.to_string())),
        }
    }
}

impl Tools for Service {
    fn run(&self, dispatch: Dispatch) -> impl Future<Output = Result<Outcome, Silence>> + Send + 'static {
        self.clone().serve(dispatch)
    }
}
