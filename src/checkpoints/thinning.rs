//! Which automatic checkpoints are kept.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;

const LAST: usize = 10;
const HOUR: i64 = 60 * 60;
const DAY: i64 = 24 * HOUR;
const WEEK: i64 = 7 * DAY;

/// What the rule knows of an automatic checkpoint.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub time: Timestamp,
    pub is_milestone: bool,
    pub volumes: &'a str,
}

/// Says of each, oldest first, whether it is kept. Apart from the last few, nothing that is saved
/// later can take the place of one, so no number of calls pushes an earlier state out.
pub fn kept(all: &[Candidate<'_>], now: Timestamp) -> Vec<bool> {
    let (mut hours, mut days) = (HashSet::new(), HashSet::new());
    let is_kept = |(index, each): (usize, &Candidate<'_>)| {
        let (second, age) = (each.time.as_second(), now.as_second() - each.time.as_second());
        let (is_first_of_hour, is_first_of_day) = (hours.insert(second / HOUR), days.insert(second / DAY));
        let neighbours = &all[index.saturating_sub(1)..all.len().min(index + 2)];
        let volumes_differ = neighbours.iter().any(|other| other.volumes != each.volumes);
        index + LAST >= all.len()
            || age < DAY && (is_first_of_hour || each.is_milestone || volumes_differ)
            || age < WEEK && is_first_of_day
    };
    all.iter().enumerate().map(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: i64 = 60;

    fn at(second: i64) -> Candidate<'static> {
        Candidate { time: Timestamp::from_second(second).unwrap(), is_milestone: false, volumes: "" }
    }

    /// The seconds of those that are left, when each is saved and thinned in turn.
    fn left(saves: impl IntoIterator<Item = Candidate<'static>>) -> Vec<i64> {
        let mut all = Vec::new();
        for save in saves {
            all.push(save);
            let mut kept = kept(&all, save.time).into_iter();
            all.retain(|_| kept.next().unwrap());
        }
        all.iter().map(|each| each.time.as_second()).collect()
    }

    #[test]
    fn of_a_month_there_are_ten_and_the_firsts_of_a_days_hours_and_a_weeks_days() {
        let end = 30 * DAY;
        let days = (24..30).map(|day| day * DAY);
        let hours = (1..24).map(|hour| 29 * DAY + hour * HOUR);
        let last = (0..10).map(|back| end - back * 10 * MINUTE);
        let expected = std::collections::BTreeSet::from_iter(days.chain(hours).chain(last));
        assert_eq!(left((0..=end).step_by(10 * MINUTE as usize).map(at)), Vec::from_iter(expected));
    }

    #[test]
    fn a_milestone_outlasts_any_number_of_saves_but_not_a_day() {
        let milestone = Candidate { is_milestone: true, ..at(20 * MINUTE) };
        let saves = || [at(0), milestone].into_iter().chain((1..=1000).map(|n| at(20 * MINUTE + n)));
        assert_eq!(left(saves())[..3], [0, 20 * MINUTE, 20 * MINUTE + 991]);
        assert!(!left(saves().chain([at(2 * DAY)])).contains(&(20 * MINUTE)));
    }

    #[test]
    fn the_first_and_the_last_with_a_volume_are_kept() {
        let save = |n| Candidate { volumes: if (50..100).contains(&n) { "data" } else { "" }, ..at(n) };
        assert_eq!(left((0..200).map(save))[..6], [0, 49, 50, 99, 100, 190]);
    }
}
