//! Finding the line on which a field is written.

use serde_saphyr::granit_parser::Event;

use super::syntax::Text;

/// The line, from 1, of the field at `path` in one document, or of the nearest parent that is
/// written there. A step is a key or a list's index.
pub fn line_of(document: &str, path: &[&str]) -> usize {
    let mut document = Text::new(document);
    document.repair();
    let mut events = document.parser().map_while(Result::ok);
    let Some((mut node, start)) = events.find(|(event, _)| event.is_node()) else { return 1 };
    let mut line = start.start.line();
    'steps: for step in path {
        let is_map = match node {
            Event::MappingStart(..) => true,
            Event::SequenceStart(..) => false,
            _ => break,
        };
        for index in 0_usize.. {
            let Some((first, span)) = events.next().filter(|(event, _)| event.is_node()) else {
                break 'steps;
            };
            let (is_wanted, value) = match is_map {
                true => {
                    (first.scalar().is_some_and(|(key, _)| key == *step), events.next().map(|next| next.0))
                }
                false => (step.parse() == Ok(index), Some(first)),
            };
            let Some(value) = value else { break 'steps };
            if is_wanted {
                (node, line) = (value, span.start.line());
                break;
            }
            let mut open = nesting(&value);
            while open > 0 {
                let Some((event, _)) = events.next() else { break 'steps };
                open += nesting(&event);
            }
        }
    }
    line
}

fn nesting(event: &Event<'_>) -> i32 {
    match event {
        Event::MappingStart(..) | Event::SequenceStart(..) => 1,
        Event::MappingEnd | Event::SequenceEnd => -1,
        _ => 0,
    }
}
