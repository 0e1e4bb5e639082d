// The compiler's own copy of this is hidden, so exports.map could not export it.
__attribute__((visibility("default"))) double __extendhfdf2(_Float16 half) {
  const volatile float single = half;  // Or the two conversions would become a call of this very function.
  return single;
}
