//! Saving an observation as a file, for the tests of the rules.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use crate::deploy::Environment;
use crate::k8s::json::{self, Fields};
use crate::k8s::redact::Redactor;
use crate::sys::files;
use crate::verdict::judge::{Observation, Symptom};

const FOLDER: &str = "XIANYUN_RECORD";

/// Each kind of symptom has one file, which holds the last observation of that kind.
pub(super) async fn save(env: &Environment, observation: &Observation) -> Result<()> {
    let Some(folder) = std::env::var_os(FOLDER) else { return Ok(()) };
    let name = match &observation.symptom {
        Symptom::None => "wiring",
        Symptom::Unavailable(_) => "workloads",
        Symptom::Request(_) => "request",
        Symptom::Logs(_) => "logs",
    };
    let mut saved = serde_json::to_value(observation)?;
    let mut objects = saved["snapshot"]["objects"].take();
    let redactor = Redactor::for_namespaces(&env.api, env.namespaces()?).await?;
    redactor.object(&mut saved);
    let mut stand_ins = BTreeMap::new();
    for object in objects.as_array_mut().into_iter().flatten() {
        json::remove(object, "/metadata/annotations", |key| key.ends_with("/last-applied-configuration"));
        if object["kind"] != "Secret" {
            redactor.object(object);
            continue;
        }
        // Rules compare a Secret's values, so equal ones get equal stand-ins.
        for value in
            object.get_mut("data").and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
        {
            let next = BASE64_STANDARD.encode(format!("hidden-{}", stand_ins.len()));
            *value = stand_ins.entry(value.text().to_owned()).or_insert(next).clone().into();
        }
    }
    saved["snapshot"]["objects"] = objects;
    let path = Path::new(&folder).join(name).with_extension("json");
    files::write_private(&path, saved.to_string())
        .with_context(|| format!("{FOLDER} must name a folder that exists"))
}
