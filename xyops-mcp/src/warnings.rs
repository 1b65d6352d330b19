//! Finds what xyOps accepted and then did not keep, by comparing its record with the request.

use serde_json::Value;

use crate::Object;

const MAX_WARNINGS: usize = 20;

/// One warning for each value in `sent` that `kept` does not hold. What xyOps adds is no concern.
pub fn not_kept(sent: &Object, kept: &Object) -> Vec<String> {
    let mut paths = Vec::new();
    compare_members(sent, kept, "", &mut paths);
    // xyOps keeps a magic link's key as a hash, in `token`.
    paths.retain(|path| !(path.starts_with("triggers[") && path.ends_with("].key")));
    paths.iter().map(|path| format!("xyOps did not keep `{path}` as it was sent")).collect()
}

fn compare_members(sent: &Object, kept: &Object, prefix: &str, paths: &mut Vec<String>) {
    for (name, member) in sent {
        let kept = kept.get(name).unwrap_or(&Value::Null);
        compare(member, kept, format!("{prefix}{name}"), paths);
    }
}

fn compare(sent: &Value, kept: &Value, path: String, paths: &mut Vec<String>) {
    match (sent, kept) {
        (Value::Object(sent), Value::Object(kept)) => {
            compare_members(sent, kept, &format!("{path}."), paths);
        }
        (Value::Array(sent), Value::Array(kept)) if sent.len() == kept.len() => {
            for (index, (sent, kept)) in sent.iter().zip(kept).enumerate() {
                compare(sent, kept, format!("{path}[{index}]"), paths);
            }
        }
        // JavaScript gives 1.0 back as 1.
        (Value::Number(sent), Value::Number(kept)) if sent.as_f64() == kept.as_f64() => {}
        _ if sent != kept && paths.len() < MAX_WARNINGS => paths.push(path),
        _ => {}
    }
}
