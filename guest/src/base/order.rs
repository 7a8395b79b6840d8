//! A stable sort that is compiled once. The standard one is compiled anew for each use, at about 10 KB a time.

use std::cmp::Ordering;

pub trait Order<T> {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering);

    fn order_by_key<K: Ord>(&mut self, key: impl Fn(&T) -> K) {
        self.order_by(|left, right| key(left).cmp(&key(right)));
    }
}

impl<T> Order<T> for [T] {
    fn order_by(&mut self, compare: impl Fn(&T, &T) -> Ordering) {
        if self.len() < 2 {
            return;
        }
        let by_place =
            |left, right| self.get(left).zip(self.get(right)).map_or(Ordering::Equal, |(a, b)| compare(a, b));
        for (one, other) in swaps(self.len(), &by_place) {
            self.swap(one, other);
        }
    }
}

pub trait Gather: Iterator + Sized {
    /// Like `collect`, for a map or a set. To collect one sorts it first, with another copy of the standard sort.
    fn gather<C: Default + Extend<Self::Item>>(self) -> C {
        let mut gathered = C::default();
        gathered.extend(self);
        gathered
    }
}

impl<I: Iterator> Gather for I {}

/// The swaps that put this many elements in order.
#[inline(never)]
fn swaps(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<(usize, usize)> {
    let mut sources: Vec<_> = (0..count).collect();
    sources.sort_by(|left, right| compare(*left, *right));
    let mut swaps = Vec::new();
    for start in 0..count {
        // Follows one cycle, and marks each place that it fills as its own source.
        let mut place = start;
        while let Some(source) =
            sources.get_mut(place).map(|it| std::mem::replace(it, place)).filter(|it| *it != start && *it != place)
        {
            swaps.push((place, source));
            place = source;
        }
    }
    swaps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_gives_what_the_standard_stable_sort_gives() {
        let mut random = fastrand::Rng::with_seed(1);
        for length in 0..200 {
            let mut ours: Vec<_> = (0..length).map(|place| (random.u8(..20), place)).collect();
            let mut standard = ours.clone();
            ours.order_by_key(|(key, _)| *key);
            standard.sort_by_key(|(key, _)| *key);
            assert_eq!(ours, standard);
        }
    }
}
