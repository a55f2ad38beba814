//! Maps and sets for work that goes through a whole surface. Their hash is seeded at random, as the standard one is,
//! and is several times faster for short keys.

use foldhash::fast::RandomState;

pub(crate) type FastMap<K, V> = std::collections::HashMap<K, V, RandomState>;
pub(crate) type FastSet<T> = std::collections::HashSet<T, RandomState>;
/// Keeps its keys in the order in which they were added.
pub(crate) type OrderedMap<K, V> = indexmap::IndexMap<K, V, RandomState>;
