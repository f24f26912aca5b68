//! Reads the structs, fields and bit-fields out of the Rust source that bindgen writes.

use std::collections::BTreeMap;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::{ImplItem, ImplItemFn, Item, ItemImpl, Lit};

use crate::Error;

/// bindgen packs each run of bit-fields into a field whose name is this and a number.
const UNIT_PREFIX: &str = "_bitfield_";

/// A struct or union, with the names that Rust has for its members.
#[derive(Default)]
pub struct Struct {
    pub fields: Vec<String>,
    pub accessors: Vec<Accessor>,
}

/// A method that reads or writes a bit-field, and the bits that it touches.
pub struct Accessor {
    pub bit_field: String,
    /// The field that holds the bits.
    pub unit: String,
    /// In bits, from the start of the unit.
    pub offset: usize,
    pub width: usize,
}

/// Returns nginx's structs and unions by name. Those that the headers only declare are left out.
pub fn read(source: &str) -> Result<BTreeMap<String, Struct>, Error> {
    let mut structs = BTreeMap::new();
    for item in syn::parse_file(source)?.items {
        let (name, fields): (_, Vec<_>) = match item {
            Item::Struct(item) => (item.ident, item.fields.into_iter().collect()),
            Item::Union(item) => (item.ident, item.fields.named.into_iter().collect()),
            Item::Impl(item) if item.trait_.is_none() => {
                let name = item.self_ty.to_token_stream().to_string();
                if let Some(Struct { accessors, .. }) = structs.get_mut(&name) {
                    accessors.extend(read_accessors(&name, &item)?);
                }
                continue;
            }
            _ => continue,
        };
        let name = name.to_string();
        let mut fields: Vec<_> =
            fields.into_iter().filter_map(|field| Some(field.ident?.to_string())).collect();
        let has_bit_fields = fields.iter().any(|field| field.starts_with(UNIT_PREFIX));
        // Padding, units and placeholders start with an underscore. C has no name for them,
        // nor for a type that is defined inside another.
        fields.retain(|field| !field.starts_with('_'));
        let is_named_in_c = name.starts_with("ngx_") && !name.contains("__bindgen");
        if is_named_in_c && (has_bit_fields || !fields.is_empty()) {
            structs.insert(name, Struct { fields, accessors: Vec::new() });
        }
    }
    Ok(structs)
}

/// Each bit-field has four methods in a row: `x`, `set_x`, `x_raw` and `set_x_raw`.
fn read_accessors(name: &str, block: &ItemImpl) -> Result<Vec<Accessor>, Error> {
    let mut accessors = Vec::new();
    let mut bit_field = String::new();
    for item in &block.items {
        let ImplItem::Fn(method) = item else { continue };
        let method_name = method.sig.ident.to_string();
        if method_name.starts_with("new_bitfield_") {
            continue;
        }
        let is_getter = method.sig.receiver().is_some() && method.sig.inputs.len() == 1;
        if is_getter {
            bit_field.clone_from(&method_name);
        }
        let accessor = read_accessor(&bit_field, method)
            .ok_or_else(|| format!("cannot tell which bits {name}::{method_name} touches"))?;
        accessors.push(accessor);
    }
    Ok(accessors)
}

/// An accessor's body names one unit, and has two numbers: the offset and the width.
fn read_accessor(bit_field: &str, method: &ImplItemFn) -> Option<Accessor> {
    let (mut unit, mut numbers) = (None, Vec::new());
    for token in flatten(method.block.to_token_stream()) {
        match token {
            TokenTree::Ident(name) if name.to_string().starts_with(UNIT_PREFIX) => {
                unit = Some(name.to_string());
            }
            TokenTree::Literal(literal) => {
                if let Lit::Int(number) = Lit::new(literal) {
                    numbers.push(number.base10_parse().ok()?);
                }
            }
            _ => {}
        }
    }
    // A raw accessor first names the unit's type, which has a length in it.
    let &[offset, width] = numbers.last_chunk()?;
    Some(Accessor { bit_field: bit_field.into(), unit: unit?, offset, width })
}

fn flatten(tokens: TokenStream) -> Vec<TokenTree> {
    let expand = |token| match token {
        TokenTree::Group(group) => flatten(group.stream()),
        token => vec![token],
    };
    tokens.into_iter().flat_map(expand).collect()
}
