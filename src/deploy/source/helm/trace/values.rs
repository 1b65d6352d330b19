//! A release's values, merged as helm merges them, each knowing where it is written.

use crate::k8s::yaml::{Content, Node};

/// Maps are merged, and anything else is replaced.
pub fn merge(old: &mut Node, new: Node) {
    let (Content::Map(_), Content::Map(entries)) = (&old.content, &new.content) else { return *old = new };
    for (key, value) in entries {
        match old.get_mut(key) {
            Some(old) => merge(old, value.clone()),
            None => old.set(key, value.clone()),
        }
    }
    (old.file, old.line) = (new.file, new.line);
}

/// Sets a value by a path such as `a\.b.c[0].d`, as `--set` does.
pub fn set(mut node: &mut Node, path: &str, value: &Node) -> Option<()> {
    let mut is_escaped = false;
    let keys = path.split(|c| !std::mem::replace(&mut is_escaped, c == '\\') && c == '.');
    for key in keys {
        let mut parts = key.split('[');
        let key = parts.next()?.replace('\\', "");
        if node.get(&key).is_none() {
            node.set(&key, value.holding(Content::Null));
        }
        node = node.get_mut(&key)?;
        for index in parts {
            // helm's own limit.
            let index: usize = index.trim_end_matches(']').parse().ok().filter(|&index| index <= 65536)?;
            let mut items = node.items().to_vec();
            items.resize(items.len().max(index + 1), value.holding(Content::Null));
            node.content = Content::List(items);
            node = node.get_mut(&index.to_string())?;
        }
    }
    merge(node, value.clone());
    Some(())
}

/// Gives each value that no file of the project holds the place of its nearest parent that one
/// does, since that is where it can be overridden.
pub fn adopt(node: &mut Node, parent: &Node) {
    if node.file.is_empty() {
        (node.file, node.line) = (parent.file.clone(), parent.line);
        if let Content::Text(_, lines) = &mut node.content {
            lines.clear();
        }
    }
    let place = node.holding(Content::Null);
    match &mut node.content {
        Content::List(items) => items.iter_mut().for_each(|item| adopt(item, &place)),
        Content::Map(entries) => entries.iter_mut().for_each(|(_, value)| adopt(value, &place)),
        _ => {}
    }
}
