# Writes OUTPUT, a C file that holds each of NAMES, which are relative to ROOT, as a string.
set(arrays "")
set(names "")
set(texts "")
set(count 0)
foreach(name IN LISTS NAMES)
  file(READ "${ROOT}/${name}" digits HEX)
  string(REGEX REPLACE "(..)" "0x\\1," characters "${digits}")
  string(APPEND arrays "static const char text_${count}[] = {${characters}0};\n")
  string(APPEND names "\"${name}\", ")
  string(APPEND texts "text_${count}, ")
  math(EXPR count "${count} + 1")
endforeach()
file(WRITE "${OUTPUT}" "${arrays}const int kernel_header_count = ${count};
const char *const kernel_header_names[] = {${names}};
const char *const kernel_header_texts[] = {${texts}};\n")
