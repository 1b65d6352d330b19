//! Making one live object what its files say, or seeing what that would give.
//!
//! A server-side apply alone leaves the fields that were added by hand, and a default that the
//! files now contradict. So those are first taken over, which makes the apply remove them.

use anyhow::Result;
use serde_json::{Value, json};

use super::live::replicas;
use super::ownership::{FieldSet, Owners, RESTARTED_AT};
use crate::k8s::api::{Api, status_of};
use crate::k8s::json::{self, Fields};
use crate::k8s::object::Id;

const REPLICAS: [&str; 2] = ["spec", "replicas"];
/// How often a takeover is tried while controllers keep changing the object.
const TAKEOVER_TRIES: usize = 10;

/// One object's body, on its way to the cluster.
pub struct Write<'a> {
    pub api: &'a Api,
    pub body: &'a Value,
    pub live: Option<Value>,
    pub manager: &'a str,
    /// See [`Owners`].
    pub accepted_until: String,
    /// Whether an autoscaler decides its replicas.
    pub is_autoscaled: bool,
}

impl Write<'_> {
    fn owners<'a>(&'a self, live: &'a Value) -> Owners<'a> {
        Owners { live, manager: self.manager, accepted_until: &self.accepted_until }
    }

    /// Whether the replicas are an autoscaler's or a controller's doing, and not the files'.
    fn keeps_replicas(&self, live: &Value) -> bool {
        self.is_autoscaled || self.owners(live).foreign().contains(&REPLICAS)
    }

    /// The fields that must go unless the body sets them, and that an apply would leave.
    fn surplus(&self, live: &Value) -> FieldSet {
        let owners = self.owners(live);
        let mut surplus = owners.by_hand().union(&owners.updated());
        // Scaling leaves no trace in managedFields unless somebody owned the field.
        if replicas(live).is_some_and(|count| count != 1)
            && self.body["spec"]["replicas"].is_null()
            && !self.keeps_replicas(live)
        {
            surplus.insert(live, &REPLICAS);
        }
        if self.body["kind"] == "Deployment"
            && self.body["spec"]["strategy"]["type"] == "Recreate"
            && !live["spec"]["strategy"]["rollingUpdate"].is_null()
        {
            surplus.insert(live, &["spec", "strategy", "rollingUpdate"]);
        }
        surplus
    }

    /// Makes the surplus the deployer's, for the apply that follows.
    pub async fn take_over(&self) -> Result<()> {
        let (id, mut reread) = (Id::of(self.body), None);
        for tries_left in (0..TAKEOVER_TRIES).rev() {
            let Some(live) = reread.as_ref().unwrap_or(&self.live) else { break };
            let surplus = self.surplus(live);
            if surplus.is_empty() {
                break;
            }
            let metadata = json!({
                "resourceVersion": live["metadata"]["resourceVersion"],
                "managedFields": self.owners(live).after_taking(&surplus),
            });
            match self.api.merge_patch(&id, &json!({"metadata": metadata}), self.manager).await {
                Err(error) if matches!(status_of(&error), Some(404 | 409)) && tries_left > 0 => {
                    reread = Some(self.api.get(&id).await?);
                }
                other => return other.map(drop),
            }
        }
        Ok(())
    }

    /// Gives the object as it is then stored.
    pub async fn commit(&self) -> Result<Value> {
        self.take_over().await?;
        match self.api.apply(self.body, self.manager, false).await {
            Err(error) if repeats_a_key(&error) => self.put(false).await,
            Ok(stored) if was_emptied_to_null(self.body, &stored) => {
                self.api.apply(self.body, self.manager, false).await
            }
            other => other,
        }
    }

    /// What [`Self::commit`] would store, from dry runs.
    pub async fn preview(&self) -> Result<Value> {
        let surplus = self.live.as_ref().map(|live| self.surplus(live)).unwrap_or_default();
        match self.api.apply(self.body, self.manager, true).await {
            Ok(applied) if surplus.is_empty() => Ok(applied),
            Ok(mut applied) => {
                let owners = self.owners(&applied);
                let kept = owners.applied().union(&owners.foreign());
                surplus.strip(&mut applied, &kept);
                // This fills in the defaults again.
                Ok(self.api.replace(&applied, self.manager, true).await.unwrap_or(applied))
            }
            // A dry run cannot take over, and the surplus may be what makes it invalid.
            Err(error)
                if repeats_a_key(&error) || (status_of(&error) == Some(422) && !surplus.is_empty()) =>
            {
                self.put(true).await
            }
            Err(error) => Err(error),
        }
    }

    /// Sends the object whole, with what others have set in it.
    async fn put(&self, dry_run: bool) -> Result<Value> {
        let Some(live) = &self.live else { return self.api.create(self.body, self.manager, dry_run).await };
        if Id::of(live).runs_once() {
            // Had it changed, it would have been deleted.
            return Ok(live.clone());
        }
        let mut others = self.owners(live).foreign();
        others.insert(live, &["metadata", "annotations", "deployment.kubernetes.io/revision"]);
        if !live["spec"]["template"].annotation(RESTARTED_AT).is_empty() {
            others.insert(live, &["spec", "template", "metadata", "annotations", RESTARTED_AT]);
        }
        if self.keeps_replicas(live) {
            others.insert(live, &REPLICAS);
        }
        let mut whole = self.body.clone();
        others.copy(live, &mut whole);
        self.api.replace(&whole, self.manager, dry_run).await
    }
}

/// Server-side apply refuses a variable or port that is listed twice, which the API itself takes.
fn repeats_a_key(error: &anyhow::Error) -> bool {
    error.to_string().contains("duplicate entries for key")
}

/// Server-side apply leaves null where it has removed a map's last key. A second apply puts `{}`.
fn was_emptied_to_null(body: &Value, stored: &Value) -> bool {
    body.as_object().into_iter().flatten().any(|(key, wanted)| match stored.get(key) {
        Some(Value::Null) => wanted.is_object() || wanted.is_array(),
        Some(stored) => was_emptied_to_null(wanted, stored),
        None => false,
    })
}

/// Takes out what a manifest that was exported from a cluster has, and an apply would trip over.
pub fn drop_server_fields(body: &mut Value) {
    json::remove(body, "/metadata", |key| matches!(key, "managedFields" | "resourceVersion" | "uid"));
}
