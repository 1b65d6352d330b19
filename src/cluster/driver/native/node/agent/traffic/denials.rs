//! The requests that RBAC refused to ServiceAccounts, read from the API server's audit log as it grows.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::tally::{Tallies, Time};
use crate::k8s::traffic::Denial;

const MAX_DENIALS: usize = 1024;
/// No name in Kubernetes is longer, though a request's may be.
const MAX_FIELD_CHARS: usize = 253;
const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const FORBIDDEN: &str = r#""authorization.k8s.io/decision":"forbid""#;

pub struct Denials {
    path: PathBuf,
    log: Option<BufReader<File>>,
    /// The line that is being written.
    line: Vec<u8>,
    requests: Tallies<Request, (), ()>,
    /// The quoted user names in `requests`, so that most lines need no parsing.
    users: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Request {
    namespace: String,
    service_account: String,
    pod: Option<String>,
    verb: String,
    group: String,
    resource: String,
    name: Option<String>,
    in_namespace: Option<String>,
}

impl Denials {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            log: None,
            line: Vec::new(),
            requests: Tallies::new(MAX_DENIALS),
            users: BTreeSet::new(),
        }
    }

    /// Reads the new lines, and gives whether anything was left out since the last call.
    pub fn catch_up(&mut self) -> bool {
        // The API server moves a full log away and starts another. It is then done with the old one.
        let current = fs::metadata(&self.path).map(|about| about.ino()).ok();
        self.read_on();
        if current != self.log.as_ref().and_then(|log| log.get_ref().metadata().ok()).map(|about| about.ino())
        {
            self.log = File::open(&self.path).ok().map(BufReader::new);
            self.read_on();
        }
        std::mem::take(&mut self.requests.has_lost)
    }

    fn read_on(&mut self) {
        while let Some(log) = &mut self.log
            && log.read_until(b'\n', &mut self.line).is_ok()
            && self.line.ends_with(b"\n")
        {
            let line = std::mem::take(&mut self.line);
            self.see(&String::from_utf8_lossy(&line));
        }
    }

    fn see(&mut self, line: &str) -> Option<()> {
        if !line.contains(FORBIDDEN) && !self.users.iter().any(|user| line.contains(user)) {
            return None;
        }
        let event: Value = serde_json::from_str(line).ok()?;
        let request = request(&event)?;
        let received: Timestamp = event["requestReceivedTimestamp"].as_str()?.parse().ok()?;
        let start = Time::try_from(received.as_duration()).ok()?;
        if event["annotations"]["authorization.k8s.io/decision"] == "forbid" {
            let is_new = !self.requests.all.contains_key(&request);
            self.requests.begin(request, start).fail(start, ());
            if is_new {
                let user =
                    |it: &Request| format!("\"{ACCOUNT_PREFIX}{}:{}\"", it.namespace, it.service_account);
                self.users = self.requests.all.keys().map(user).collect();
            }
        } else if self.requests.all.contains_key(&request) {
            self.requests.begin(request, start).succeed(start, ());
        }
        Some(())
    }

    pub fn report(&self) -> Vec<Denial> {
        let all = self.requests.all.iter().map(|(request, tally)| {
            let Request { namespace, service_account, pod, verb, group, resource, name, in_namespace } =
                request.clone();
            let attempts = tally.attempts();
            Denial { namespace, service_account, pod, verb, group, resource, name, in_namespace, attempts }
        });
        all.collect()
    }
}

/// `None` unless a ServiceAccount asked for a resource, in its own name.
fn request(event: &Value) -> Option<Request> {
    let text =
        |value: &Value| value.as_str().map(|text| text.chars().take(MAX_FIELD_CHARS).collect::<String>());
    let (user, object) = (&event["user"], &event["objectRef"]);
    let (namespace, account) = user["username"].as_str()?.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')?;
    let pod = text(&user["extra"]["authentication.kubernetes.io/pod-name"][0]);
    // Kubernetes's own controllers have accounts there, and no pods.
    if (namespace == "kube-system" && pod.is_none()) || !event["impersonatedUser"].is_null() {
        return None;
    }
    let subresource = text(&object["subresource"]).map(|it| format!("/{it}")).unwrap_or_default();
    Some(Request {
        namespace: namespace.to_owned(),
        service_account: account.to_owned(),
        pod,
        verb: text(&event["verb"])?,
        group: text(&object["apiGroup"]).unwrap_or_default(),
        resource: text(&object["resource"])? + &subresource,
        // RBAC decides on a new object before its name is read, so its refusal had none.
        name: text(&object["name"]).filter(|_| event["verb"] != "create" || !subresource.is_empty()),
        in_namespace: text(&object["namespace"]),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn line(second: u8, decision: &str) -> String {
        let event = json!({
            "verb": "list",
            "user": {"username": "system:serviceaccount:shop:api"},
            "objectRef": {"resource": "pods", "namespace": "shop"},
            "requestReceivedTimestamp": format!("2025-01-01T00:00:0{second}.000000Z"),
            "annotations": {"authorization.k8s.io/decision": decision},
        });
        format!("{event}\n")
    }

    #[test]
    fn the_log_is_followed_through_half_written_lines_and_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("audit.log");
        let mut denials = Denials::new(path.clone());
        let mut counts = || {
            denials.catch_up();
            Vec::from_iter(denials.report().iter().map(|it| (it.attempts.total, it.attempts.failed_in_a_row)))
        };
        assert_eq!(counts(), []);
        let (mut log, refusal) = (File::create(&path).unwrap(), line(2, "forbid"));
        write!(log, "{}{}", line(1, "allow"), &refusal[..40]).unwrap();
        assert_eq!(counts(), []);
        write!(log, "{}", &refusal[40..]).unwrap();
        fs::rename(&path, folder.path().join("old.log")).unwrap();
        let mut log = File::create(&path).unwrap();
        write!(log, "{}", line(3, "forbid")).unwrap();
        assert_eq!(counts(), [(2, 2)]);
        write!(log, "{}", line(4, "allow")).unwrap();
        assert_eq!(counts(), [(3, 0)]);
    }
}
