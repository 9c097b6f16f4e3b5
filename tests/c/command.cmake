# The isobit command and the C example, as a user meets them.
include(${CMAKE_CURRENT_LIST_DIR}/../expect.cmake)

foreach(part info check bench)
  expect(0 "usage: isobit ${part}" ${ISOBIT} ${part} --help)
  expect(2 "no .* matches" ${ISOBIT} ${part} nonsense)
endforeach()
expect(0 "portable +CPU target" ${ISOBIT} info)
expect(0 "^lrn random .* 0 failed .*portable .* fingerprint [0-9a-f]+\n$" ${ISOBIT} check --device portable "lrn random")
expect(2 "z80" ${ISOBIT} check --device z80)
expect(2 "threads" ${ISOBIT} bench --threads 0)

if(EXISTS /dev/full)
  foreach(arguments --help info "info --help" "check --list" "check --bits 'lrn random'" "bench --list")
    expect(1 "could not write" sh -c "\"$0\" ${arguments} >/dev/full" ${ISOBIT})
  endforeach()
endif()

set(step "step planned gru B1 H16 f32")
expect(0 "\"hash\"" ${ISOBIT} bench --json ${step})
string(JSON hash GET "${text}" hash)
expect(0 "x fma peak .* ${hash}" ${ISOBIT} bench --device portable ${step})
expect(0 "\"family\"" ${ISOBIT} bench --list --json ${step})
string(JSON units GET "${text}" units)
if(NOT units EQUAL 16)
  message(FATAL_ERROR "The list gives ${units} units for \"${step}\"")
endif()

expect(0 "^in \\+1  out -?[+0-9.]+\n.*in -1" ${EXAMPLE})
