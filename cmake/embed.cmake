# Writes OUTPUT, a C file that holds each of NAMES, which are relative to ROOT, as a string:
# PREFIX_count, PREFIX_names and PREFIX_texts.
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
file(WRITE "${OUTPUT}" "${arrays}const int ${PREFIX}_count = ${count};
const char *const ${PREFIX}_names[] = {${names}};
const char *const ${PREFIX}_texts[] = {${texts}};\n")
