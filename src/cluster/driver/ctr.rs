//! What the drivers whose nodes run containerd have in common.

use std::collections::BTreeSet;

use crate::checkpoints::Image;

/// The rows of what `ctr images list` prints.
pub fn images(listing: &[u8]) -> Vec<Image> {
    let image = |line: &str| {
        let mut columns = line.split_whitespace().map(str::to_owned);
        Some(Image { name: columns.next()?, media_type: columns.next()?, digest: columns.next()? })
    };
    String::from_utf8_lossy(listing).lines().skip(1).filter_map(image).collect()
}

/// All that must go to free the images with these names. The kubelet's runtime gives each image a
/// second name, its id, which would keep its layers for good.
pub fn names_to_remove<'a>(images: &'a [Image], names: &[String]) -> Vec<&'a str> {
    let is_id = |image: &Image| image.name.starts_with("sha256:");
    let is_wanted = |image: &&Image| !is_id(image) && !names.contains(&image.name);
    let wanted: BTreeSet<&String> = images.iter().filter(is_wanted).map(|image| &image.digest).collect();
    let goes =
        |image: &&Image| if is_id(image) { !wanted.contains(&image.digest) } else { !is_wanted(image) };
    images.iter().filter(goes).map(|image| image.name.as_str()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_id_goes_with_the_last_name_of_its_image() {
        let listing = b"REF TYPE DIGEST SIZE
old:1 manifest sha256:a 1 MiB
sha256:1 manifest sha256:a 1 MiB
twin:1 manifest sha256:b 1 MiB
other:1 manifest sha256:b 1 MiB
sha256:2 manifest sha256:b 1 MiB
sha256:3 manifest sha256:c 1 MiB";
        let names = ["old:1", "twin:1", "gone:1"].map(str::to_owned);
        assert_eq!(
            super::names_to_remove(&super::images(listing), &names),
            ["old:1", "sha256:1", "twin:1", "sha256:3"]
        );
    }
}
