//! The parameters of `throttle_api`.

use admin::api::Access;

use super::ConfigError;
use super::name::Name;
use super::parameters::{Parameters, Word};
use super::reading::Reading;

/// The location's access, and the lists that it names.
pub(super) fn read(
    reading: &Reading<'_>,
    words: &[&str],
) -> Result<(Access, Vec<Name>), ConfigError> {
    let mut parameters = Parameters::new(words);
    let (token_file, auth) = (parameters.word("token_file")?, parameters.word("auth")?);
    let (read_only, only) = (parameters.flag("read_only")?, parameters.word("only")?);
    parameters.finish()?;

    let token = match (token_file, auth) {
        (Some(file), None) => Some(token(reading, file)?),
        (None, Some(auth)) if auth.value.eq_ignore_ascii_case("off") => None,
        (_, Some(auth)) => return Err(auth.invalid("expected either token_file=PATH or auth=off")),
        (None, None) => return Err(reading.misuse("no token for", "throttle_api")),
    };
    let names = only.iter().flat_map(|only| only.value.split(','));
    let names: Vec<_> = names.map(|name| reading.name(name.trim())).collect::<Result<_, _>>()?;
    let only = names.iter().map(|name| name.text.clone()).collect();
    Ok((Access { token, read_only, only, is_metrics: false }, names))
}

fn token(reading: &Reading<'_>, word: Word<'_>) -> Result<String, ConfigError> {
    match reading.file(word)?.trim() {
        token if !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()) => {
            Ok(token.into())
        }
        _ => Err(word.invalid("expected the file to hold one word of ASCII: the token")),
    }
}
