//! The two units in which sizes are kept apart, and shares of them.
//!
//! Sums stop at the largest value and differences at zero, so no count from outside can overflow.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Div, Mul, Sub, SubAssign},
};

use serde::{Deserialize, Serialize};

macro_rules! unit {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub(crate) struct $name(pub(crate) u64);

        impl $name {
            pub(crate) const ZERO: Self = Self(0);
            pub(crate) const MAX: Self = Self(u64::MAX);

            pub(crate) fn as_f64(self) -> f64 {
                self.0 as f64
            }
        }

        impl Add for $name {
            type Output = Self;

            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        impl Sub for $name {
            type Output = Self;

            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                *self = *self + other;
            }
        }

        impl SubAssign for $name {
            fn sub_assign(&mut self, other: Self) {
                *self = *self - other;
            }
        }

        impl Mul<u64> for $name {
            type Output = Self;

            fn mul(self, times: u64) -> Self {
                Self(self.0.saturating_mul(times))
            }
        }

        impl Div<u64> for $name {
            type Output = Self;

            fn div(self, parts: u64) -> Self {
                Self(self.0 / parts)
            }
        }

        impl Sum for $name {
            fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
                sizes.fold(Self::ZERO, Add::add)
            }
        }
    };
}

unit! {
    /// A size by foldlog's own counter. Messages are stored with this.
    Estimate
}

unit! {
    /// A size as the provider counts it. Windows, caps and usage are in these.
    Tokens
}

/// A fraction: `Share(2, 5)` is two fifths.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share(pub(crate) u64, pub(crate) u64);

impl Share {
    /// That share of `whole`, rounded down.
    pub(crate) fn of<T: Div<u64, Output = T> + Mul<u64, Output = T>>(self, whole: T) -> T {
        whole / self.1 * self.0
    }
}
