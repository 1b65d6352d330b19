//! What the drivers whose nodes run containerd have in common.

use std::collections::BTreeSet;

/// All that must go from this output of `ctr images list` to free the images with these names. The
/// kubelet's runtime gives each image a second name, its id, which would keep its layers for good.
pub fn names_to_remove<'a>(listing: &'a str, names: &[String]) -> Vec<&'a str> {
    let row = |line: &'a str| Some((line.split_whitespace().next()?, line.split_whitespace().nth(2)?));
    let rows = Vec::from_iter(listing.lines().filter_map(row));
    let is_wanted = |name: &str| !name.starts_with("sha256:") && names.iter().all(|it| it != name);
    let wanted: BTreeSet<&str> = rows.iter().filter(|(name, _)| is_wanted(name)).map(|row| row.1).collect();
    let goes = |(name, digest): &&(&str, &str)| {
        if name.starts_with("sha256:") { !wanted.contains(digest) } else { !is_wanted(name) }
    };
    rows.iter().filter(goes).map(|row| row.0).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_id_goes_with_the_last_name_of_its_image() {
        let listing = "REF TYPE DIGEST SIZE
old:1 manifest sha256:a 1 MiB
sha256:1 manifest sha256:a 1 MiB
twin:1 manifest sha256:b 1 MiB
other:1 manifest sha256:b 1 MiB
sha256:2 manifest sha256:b 1 MiB
sha256:3 manifest sha256:c 1 MiB";
        let names = ["old:1", "twin:1", "gone:1"].map(str::to_owned);
        assert_eq!(super::names_to_remove(listing, &names), ["old:1", "sha256:1", "twin:1", "sha256:3"]);
    }
}
