//! The world on the virtual clock, as a host's tool runner sees it.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use crate::clock::{Clock, START};
use crate::errors::Errors;
use crate::lock;
use crate::services::Answer;
use crate::world::{Incident, World};

#[derive(Clone)]
pub struct Wire {
    pub clock: Clock,
    pub errors: Errors,
    incidents: Arc<Mutex<Vec<Incident>>>,
    world: Arc<Mutex<World>>,
    story: Option<Arc<Mutex<Vec<String>>>>,
}

impl Wire {
    pub fn new(clock: Clock, errors: Errors, world: Arc<Mutex<World>>, tells_story: bool) -> Self {
        Self { clock, errors, incidents: Arc::default(), world, story: tells_story.then(Arc::default) }
    }

    pub async fn send(&self, tool: &str, args: &Value) -> Answer {
        self.note(|| format!("  sent {tool} {args}"));
        let delivery = lock(&self.world).request(tool, args, self.clock.now());
        lock(&self.incidents).extend(delivery.incident);
        self.clock.sleep(delivery.after_ms).await;
        self.note(|| format!("  got {}", self.errors.text(tool, &delivery.answer).replace(['\r', '\n'], " ")));
        delivery.answer
    }

    pub fn take_incident(&self) -> Option<Incident> {
        lock(&self.incidents).pop()
    }

    pub fn note(&self, line: impl FnOnce() -> String) {
        if let Some(story) = &self.story {
            let elapsed_ms = self.clock.now() - START;
            lock(story).push(format!("{:>7}.{} s  {}", elapsed_ms / 1000, elapsed_ms % 1000 / 100, line()));
        }
    }

    pub fn story(&self) -> Vec<String> {
        self.story.as_ref().map(|story| lock(story).clone()).unwrap_or_default()
    }
}
