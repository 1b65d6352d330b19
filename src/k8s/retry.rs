//! Which faults of the API pass, and how long to wait for them. A repeated request does no
//! harm: each one reads, writes a whole object under its name, or deletes one uid.

use std::time::Duration;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The pause after a request has failed `failures` times; `None` if it is not worth repeating.
pub fn pause(error: &kube::Error, failures: u32) -> Option<Duration> {
    let (tries, asked) = match error {
        kube::Error::Api(status) => {
            let asked = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
            match status.code {
                429 => (10, asked),
                500 if is_about_the_request(&status.message) => return None,
                500 | 502..=504 => (7, asked),
                _ => return None,
            }
        }
        kube::Error::HyperError(_) | kube::Error::Service(_) => (5, 0),
        _ => return None,
    };
    let pause = match asked {
        0 => FIRST_PAUSE * 2_u32.pow(failures.min(10) - 1),
        _ => Duration::from_secs(asked.into()),
    };
    (failures < tries).then(|| pause.min(LONGEST_PAUSE))
}

/// Server-side apply answers 500 to a field that is unknown, repeated or of the wrong type.
fn is_about_the_request(message: &str) -> bool {
    ["typed patch object", "typed live object", "failed to convert"].iter().any(|sign| message.contains(sign))
}
