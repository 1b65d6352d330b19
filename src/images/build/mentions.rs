//! Finding the values in an object that name an image.

use serde_json::Value;

use crate::images::reference::ImageName;
use crate::k8s::json::{Fields, pointer_step};

const CONTAINER_LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];

/// A field, a variable or an argument.
#[derive(Clone, Debug)]
pub struct Slot<'a> {
    /// Its key, name or flag, in lower case and with no punctuation.
    label: String,
    pointer: String,
    /// What comes before the value in the same string, as in `--image=`.
    prefix: &'a str,
    text: &'a str,
}

/// One place that names an image, in one value or in several that stand side by side.
pub struct Mention<'a> {
    /// In full.
    pub image: String,
    name: Slot<'a>,
    registry: Option<Slot<'a>>,
    tag: Option<Slot<'a>>,
    digest: Option<Slot<'a>>,
    policy: Option<Slot<'a>>,
}

impl Mention<'_> {
    /// The pointers and values that make it name another image.
    pub fn edits(&self, image: &str, policy: &str) -> Vec<(String, String)> {
        let new = ImageName::split(image);
        let name = if self.registry.is_some() { new.path } else { new.name };
        let tag = new.tag.unwrap_or_default();
        let name = if self.tag.is_some() { name.to_owned() } else { format!("{name}:{tag}") };
        let others =
            [(&self.registry, new.host()), (&self.tag, tag), (&self.digest, ""), (&self.policy, policy)];
        let others = others.into_iter().filter_map(|(slot, value)| Some((slot.as_ref()?, value)));
        let all = others.chain([(&self.name, &*name)]);
        all.map(|(slot, value)| (slot.pointer.clone(), format!("{}{value}", slot.prefix))).collect()
    }
}

/// The mentions in an object of the images whose names end in one of these steps.
pub fn find<'a>(object: &'a Value, last_steps: &[&str]) -> Vec<Mention<'a>> {
    let mut search = Search { last_steps, found: Vec::new() };
    // A Secret's values are not read, and those of a definition are a schema's examples.
    if !matches!(object["kind"].text(), "Secret" | "CustomResourceDefinition") {
        search.visit(object, "", "");
    }
    search.found
}

struct Search<'a, 'b> {
    last_steps: &'b [&'b str],
    found: Vec<Mention<'a>>,
}

impl<'a> Search<'a, '_> {
    /// `key` is that of the map or list, or of the list that it is in.
    fn visit(&mut self, value: &'a Value, pointer: &str, key: &str) {
        if key.to_lowercase().ends_with("labels") || key == "selector" || key == "nodeSelector" {
            return;
        }
        let mut slots = Vec::new();
        for (name, value) in value.as_object().into_iter().flatten() {
            let pointer = format!("{pointer}/{}", pointer_step(name));
            match value {
                Value::Array(_) | Value::Object(_) => self.visit(value, &pointer, name),
                _ => slots.push(Slot::new(name, pointer, "", value.text())),
            }
        }
        let items = value.list();
        for (index, item) in items.iter().enumerate() {
            let pointer = format!("{pointer}/{index}");
            let flag = |text: &'a str| text.starts_with('-').then_some(text);
            if let Some(text) = item.as_str() {
                let before =
                    index.checked_sub(1).and_then(|it| flag(items[it].text())).filter(|it| !it.contains('='));
                slots.push(match flag(text).and_then(|it| it.split_once('=')) {
                    Some((name, value)) => Slot::new(name, pointer, &text[..=name.len()], value),
                    None => Slot::new(before.unwrap_or(key), pointer, "", text),
                });
            } else if let Some((name, text)) = item["name"].as_str().zip(item["value"].as_str()) {
                slots.push(Slot::new(name, pointer + "/value", "", text));
            } else {
                self.visit(item, &pointer, key);
            }
        }
        let candidates =
            slots.iter().filter(|slot| self.last_steps.contains(&ImageName::split(slot.text).last_step()));
        self.found.extend(candidates.filter_map(|slot| mention(slot, &slots, pointer, key)));
    }
}

impl<'a> Slot<'a> {
    fn new(label: &str, pointer: String, prefix: &'a str, text: &'a str) -> Self {
        Self { label: plain(label), pointer, prefix, text }
    }
}

fn plain(label: &str) -> String {
    label.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

/// What one of the `slots` of a map or list names, unless it is more likely a word, an address or a path.
fn mention<'a>(name: &Slot<'a>, slots: &[Slot<'a>], pointer: &str, key: &str) -> Option<Mention<'a>> {
    let (label, written) = (&*name.label, ImageName::split(name.text));
    let endings = ["repository", "repo", "name", "reference", "ref"];
    let stem = endings.iter().find_map(|ending| label.strip_suffix(ending)).unwrap_or(label);
    // `workerImage` goes with `workerImageTag`, `workerTag` or `tag`.
    let stems = [stem, stem.trim_end_matches("image"), ""];
    let beside = |ending: &str| {
        let mut labels = stems.iter().map(|stem| format!("{stem}{ending}"));
        labels.find_map(|label| slots.iter().find(|slot| slot.label == label)).cloned()
    };
    let absent = |field: &str| Slot::new(field, format!("{pointer}/{field}"), "", "");
    let says_image = |label: &str| ["image", "images", "img"].iter().any(|it| label.ends_with(it));
    let is_an_images = says_image(stem) || stem.is_empty() && says_image(&plain(key));
    let is_repository = label.ends_with("repository") || label.ends_with("repo");
    let is_container = CONTAINER_LISTS.contains(&key);

    let mut tag = beside("tag").filter(|_| written.tag.is_none());
    if is_repository && tag.is_none() && written.tag.is_none() {
        // Its reader adds a tag of its own, or it is a repository of code.
        tag = Some((label == "repository" && is_an_images).then(|| absent("tag"))?);
    }
    let registry = beside("registry").filter(|it| !it.text.is_empty() && written.registry.is_none());
    let image = registry.iter().map(|it| it.text).chain([name.text]).collect::<Vec<_>>().join("/");
    // `api` may be a host, `api:8080` an address and `api:app` a Python object.
    let is_a_version = |tag: &str| {
        ["latest", "dev", "local"].contains(&tag)
            || tag.contains('.')
            || tag.strip_prefix('v').is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let is_a_path =
        ["path", "dir", "directory"].iter().any(|it| label.ends_with(it)) && written.tag.is_none();
    let is_plain = image.contains('/') && !is_a_path
        || written.tag.is_some_and(is_a_version)
        || written.digest.is_some();
    if !(is_an_images || is_plain || is_repository) {
        return None;
    }
    let policy = beside("imagepullpolicy").or_else(|| beside("pullpolicy")).filter(|_| is_an_images);
    let policy = policy.or_else(|| (is_container && label == "image").then(|| absent("imagePullPolicy")));
    let digest = beside("digest").filter(|it| !it.text.is_empty());
    Some(Mention { image, name: name.clone(), registry, tag, digest, policy })
}

/// Sets a value whose map or list exists.
pub fn set(object: &mut Value, pointer: &str, value: String) {
    if let Some(slot) = object.pointer_mut(pointer) {
        *slot = value.into();
    } else if let Some((holder, key)) = pointer.rsplit_once('/')
        && let Some(Value::Object(fields)) = object.pointer_mut(holder)
    {
        fields.insert(key.to_owned(), value.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A spec after `shop/api` and `web` have been built.
    fn replaced(spec: &Value) -> Value {
        let object = json!({"kind": "Function", "spec": spec});
        let mut edited = object.clone();
        for mention in find(&object, &["api", "web"]) {
            let name = ImageName::split(&mention.image).familiar();
            let edits = mention.edits(&format!("{name}:0abc"), "Never").into_iter();
            for (pointer, value) in edits.filter(|_| ["shop/api", "web"].contains(&name)) {
                set(&mut edited, &pointer, value);
            }
        }
        edited["spec"].take()
    }

    #[test]
    fn a_name_is_replaced_in_any_field_variable_or_argument() {
        let variables =
            |a: &str, b: &str| json!({"env": [{"name": "A", "value": a}, {"name": "B_IMAGE", "value": b}]});
        let arguments = |a: &str, b: &str| json!({"args": [a, format!("--x={a}"), "--image", b, format!("--init-image={b}")]});
        for (before, after) in [
            (json!({"image": "web"}), json!({"image": "web:0abc"})),
            (json!({"a": {"imageName": "web:1"}}), json!({"a": {"imageName": "web:0abc"}})),
            (json!({"runtime": "docker.io/shop/api:2"}), json!({"runtime": "shop/api:0abc"})),
            (
                json!({"run": "web:dev", "images": ["web"]}),
                json!({"run": "web:0abc", "images": ["web:0abc"]}),
            ),
            (variables("shop/api", "web"), variables("shop/api:0abc", "web:0abc")),
            (arguments("shop/api:1", "web"), arguments("shop/api:0abc", "web:0abc")),
            (
                json!({"containers": [{"name": "web", "image": "web"}]}),
                json!({"containers": [{"name": "web", "image": "web:0abc", "imagePullPolicy": "Never"}]}),
            ),
        ] {
            assert_eq!(replaced(&before), after);
        }
    }

    #[test]
    fn a_repository_and_its_tag_are_replaced_together() {
        let variables = |tag: &str| json!([{"name": "JOB_IMAGE_REPO", "value": "web"}, {"name": "JOB_IMAGE_TAG", "value": tag}]);
        for (before, after) in [
            (json!({"repository": "web", "tag": 1}), json!({"repository": "web", "tag": "0abc"})),
            (json!({"image": "shop/api", "imageTag": "1"}), json!({"image": "shop/api", "imageTag": "0abc"})),
            (json!({"image": {"name": "web", "tag": "1"}}), json!({"image": {"name": "web", "tag": "0abc"}})),
            (json!({"image": {"repository": "web"}}), json!({"image": {"repository": "web", "tag": "0abc"}})),
            (variables("1"), variables("0abc")),
            (
                json!({"image": {"registry": "docker.io", "repository": "shop/api", "tag": "", "digest": "sha256:0", "pullPolicy": "Always"}}),
                json!({"image": {"registry": "docker.io", "repository": "shop/api", "tag": "0abc", "digest": "", "pullPolicy": "Never"}}),
            ),
        ] {
            assert_eq!(replaced(&before), after);
        }
    }

    #[test]
    fn a_word_an_address_or_a_path_that_looks_like_a_name_stays() {
        for spec in [
            json!({"name": "web", "tag": "blue", "serviceName": "web", "imagePullSecrets": [{"name": "web"}]}),
            json!({"env": [{"name": "HOST", "value": "web"}, {"name": "IMAGE_SERVER", "value": "web:8080"}]}),
            json!({"command": ["uvicorn", "web:app", "run shop/api:1"]}),
            json!({"subPath": "shop/api", "repository": "shop/api", "url": "http://shop/api"}),
            json!({"selector": {"image": "web"}, "metadata": {"labels": {"image": "web"}}}),
            json!({"image": {"registry": "ghcr.io", "repository": "shop/api", "tag": "1"}}),
        ] {
            assert_eq!(replaced(&spec), spec);
        }
    }
}
