//! What the cluster holds of a deployer's objects.

use std::collections::HashSet;

use anyhow::Result;
use k8s_openapi::api::autoscaling::v2::HorizontalPodAutoscaler;
use serde_json::Value;

use crate::k8s::api::{Api, status_of};
use crate::k8s::kinds::WorkloadKind;
use crate::k8s::object::Id;

/// A live object, kept as text. As a [`Value`] it takes ten times the memory, and there may be 10,000.
pub struct Live {
    text: Box<str>,
    /// See [`replicas`].
    pub replicas: Option<i64>,
}

impl Live {
    pub async fn read_all(api: &Api, ids: &[Id]) -> Result<Vec<Option<Self>>> {
        api.get_all_as(ids, |live| Self { replicas: replicas(&live), text: live.to_string().into() }).await
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.text).expect("it was parsed before")
    }
}

/// The replicas of a built-in kind that can be scaled.
pub fn replicas(object: &Value) -> Option<i64> {
    object["spec"]["replicas"]
        .as_i64()
        .filter(|_| Id::of(object).workload_kind().is_some_and(WorkloadKind::has_replicas))
}

/// For each object, whether an autoscaler has given it other replicas than `is_expected` wants,
/// given its index and their number. If none has other replicas, this makes no request.
pub async fn autoscaled(
    api: &Api,
    ids: &[Id],
    live: &[Option<Live>],
    is_expected: impl Fn(usize, i64) -> bool,
) -> Result<Vec<bool>> {
    let counts = live.iter().enumerate().filter_map(|(index, live)| Some((index, live.as_ref()?.replicas?)));
    let scaled: Vec<(usize, i64)> = counts.filter(|&(index, count)| !is_expected(index, count)).collect();
    let mut autoscaled = vec![false; ids.len()];
    for namespace in scaled.iter().map(|&(index, _)| &ids[index].namespace).collect::<HashSet<_>>() {
        let autoscalers = match api.list_of::<HorizontalPodAutoscaler>(namespace, &[]).await {
            Err(error) if status_of(&error) == Some(403) => Vec::new(),
            other => other?,
        };
        let (mut targets, mut down_to_zero) = (HashSet::new(), HashSet::new());
        for HorizontalPodAutoscaler { metadata, spec, .. } in &autoscalers {
            let target = spec.as_ref().map(|spec| (&spec.scale_target_ref.kind, &spec.scale_target_ref.name));
            targets.extend(target);
            // An autoscaler leaves a workload at zero alone, unless an operator such as KEDA is behind it.
            down_to_zero.extend(target.filter(|_| metadata.owner_references.is_some()));
        }
        for &(index, count) in scaled.iter().filter(|&&(index, _)| ids[index].namespace == *namespace) {
            let targets = if count == 0 { &down_to_zero } else { &targets };
            autoscaled[index] = targets.contains(&(&ids[index].kind, &ids[index].name));
        }
    }
    Ok(autoscaled)
}
