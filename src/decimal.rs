//! A number as its digits, so that nothing passes through a float.

/// Postgres's limits for `numeric`: digits before the point, and after it.
const MAX_WHOLE_DIGITS: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

#[derive(Clone, Copy, Debug)]
pub struct Decimal<'a> {
    pub negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    exponent: i64,
}

impl<'a> Decimal<'a> {
    /// Reads JSON's numbers, and also `+1`, `007`, `.5` and `5.`, which APIs send in strings.
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, rest) = sign(text.trim_ascii());
        let (whole, rest) = digits(rest);
        let (fraction, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), digits);
        let exponent = match rest {
            [] => 0,
            [b'e' | b'E', rest @ ..] => std::str::from_utf8(rest).ok()?.parse::<i32>().ok()?.into(),
            _ => return None,
        };
        (whole.len() + fraction.len() > 0).then_some(Self { negative, whole, fraction, exponent })
    }

    /// Digits after the point, as written.
    pub fn scale(&self) -> i64 {
        (self.fraction.len() as i64 - self.exponent).max(0)
    }

    /// The digit that stands for ten to this power.
    #[inline]
    pub fn digit(&self, power: i64) -> u8 {
        let place = power - self.exponent;
        let found = match usize::try_from(place) {
            Ok(from_right) => self.whole.iter().rev().nth(from_right),
            Err(_) => self.fraction.get((-place - 1) as usize),
        };
        found.map_or(0, |digit| digit - b'0')
    }

    /// The powers of ten of the first and the last digit that is not zero; none for zero.
    pub fn significant(&self) -> Option<(i64, i64)> {
        let all = || self.whole.iter().chain(self.fraction);
        let leading = all().position(|&digit| digit != b'0')? as i64;
        let trailing = all().rev().position(|&digit| digit != b'0')? as i64;
        Some((
            self.exponent + self.whole.len() as i64 - 1 - leading,
            self.exponent - self.fraction.len() as i64 + trailing,
        ))
    }

    pub fn fits_numeric(&self) -> bool {
        self.scale() <= MAX_SCALE
            && self.exponent < MAX_WHOLE_DIGITS
            && self.significant().is_none_or(|(high, _)| high < MAX_WHOLE_DIGITS)
    }

    /// The number times ten to `shift`, rounded down, and whether that lost nothing.
    #[inline(always)]
    pub fn to_integer(self, shift: i64) -> Option<(i64, bool)> {
        let power = self.exponent + shift;
        let kept = (self.whole.len() as i64 + power).max(0) as usize;
        let (whole, whole_lost) = self.whole.split_at(kept.min(self.whole.len()));
        let (fraction, fraction_lost) = self.fraction.split_at((kept - whole.len()).min(self.fraction.len()));
        // Whatever is too large to take another digit would also be too large for the result.
        let append = |size: u64, digit: &u8| (size < u64::MAX / 10).then(|| size * 10 + u64::from(digit - b'0'));
        let mut size = fraction.iter().try_fold(whole.iter().try_fold(0, append)?, append)?;
        let exact = whole_lost.iter().chain(fraction_lost).all(|digit| *digit == b'0');
        let zeros = power - self.fraction.len() as i64;
        if zeros > 0 && size > 0 {
            size = size.checked_mul(10_u64.checked_pow(u32::try_from(zeros).ok()?)?)?;
        }
        let value = if self.negative { -i128::from(size) - i128::from(!exact) } else { size.into() };
        Some((value.try_into().ok()?, exact))
    }

    /// The number, if it is whole and fits.
    pub fn whole_number(text: &[u8]) -> Option<i64> {
        Decimal::parse(text)?.to_integer(0).and_then(|(value, exact)| exact.then_some(value))
    }
}

fn sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}
